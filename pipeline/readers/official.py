"""The published sizes of RefCOCO's splits. Copies in circulation are often cut or mixed."""

import re

_SENTENCES = {
    "refcoco": {"train": 120_624, "val": 10_834, "testA": 5_657, "testB": 5_095},
    "refcoco+": {"train": 120_191, "val": 10_758, "testA": 5_726, "testB": 4_889},
    "refcocog": {"train": 80_512, "val": 4_896, "test": 9_602},
}


def official_sizes(dataset: str) -> dict[str, int]:
    """For a name such as "refcoco+ (unc)": the sentences in each split under unc or umd. Else nothing."""
    match = re.fullmatch(r"(refcoco(?:\+|g)?) \((?:unc|umd|mdetr|parquet)\)", dataset.lower().replace("plus", "+"))
    return _SENTENCES[match[1]] if match else {}
