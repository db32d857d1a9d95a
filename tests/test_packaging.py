import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_module_under_the_one_name(tmp_path):
    skipped = shutil.ignore_patterns(".*", "artifacts", "vlg-demo", "build", "*.egg-info", "__pycache__")
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=skipped)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, tree], check=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    folders = "model", "pipeline", "report", "workflows"
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".html")]
    assert packed == {"vlg/cli.py", *(f"vlg/{file.relative_to(ROOT).as_posix()}" for file in sources)}
