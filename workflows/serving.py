"""`serve`: a page on which to drop a photograph and type a phrase."""

from pathlib import Path
from typing import Any

from ..model import Candidate
from ..pipeline.errors import UserError, blame
from ..pipeline.progress import log
from ..report.drawing import draw_ranking
from .observer import open_image
from .predictor import Predictor

LOOPBACK, PORT = "127.0.0.1", 7860
MAX_UPLOAD = "100mb"
COLUMNS = ["Rank", "Name", "Score", "Box (x1, y1, x2, y2)"]


def serve(
    *,
    run: str | Path | None = None,
    detector: str | Path | None = None,
    host: str = LOOPBACK,
    port: int | None = None,
    workdir: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Serve until interrupted. With no `port`, it takes the first free one from 7860."""
    try:
        from gradio.themes import Default
    except ImportError:
        raise UserError('`vlg serve` needs Gradio. In the clone, install it with `pip install ".[serve]"`.') from None

    predictor = Predictor(run, detector=detector, workdir=workdir, device=device, precision=precision)
    _ = predictor.observer.detector, predictor.observer.backbone  # so that one that cannot be had is reported now
    page = _page(predictor)
    with blame(f"Cannot listen on {host}, port {port or PORT}", "Give another --host or --port."):
        _, address, _ = page.launch(
            server_name=host,
            server_port=port,
            # Said outright, as Gradio's environment variables and notebook hosts would otherwise decide.
            share=False,
            mcp_server=False,
            ssr_mode=False,
            theme=Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # none is fetched
            footer_links=[],
            max_file_size=MAX_UPLOAD,
            prevent_thread_lock=True,
            quiet=True,
        )
    log.info("Serving %s at %s (Ctrl-C stops it).", predictor.run.name, address)
    if host not in (LOOPBACK, "localhost", "::1"):
        log.warning("The page has no password. Anyone who can reach this address can use it.")
    page.block_thread()


def _page(predictor: Predictor) -> Any:
    import gradio

    def point(path: str | None, phrase: str) -> tuple[Any, list[list[str]], str]:
        if not path or not phrase.strip():
            return None, [], "Give a photograph and a phrase."
        try:
            [answer] = predictor.predict(path, phrase)
        except UserError as error:
            return None, [], str(error)
        drawn = draw_ranking(open_image(path), answer)
        if answer.box is None:
            return drawn, [], "The detector found nothing in this photograph."
        ranked = enumerate([Candidate(answer.box, answer.name, answer.score), *answer.runners_up], start=1)
        rows = [
            [str(rank), own.name or "(no name)", f"{own.score:.1%}", ", ".join(f"{side:.0f}" for side in own.box)]
            for rank, own in ranked
        ]
        return drawn, rows, f"{rows[0][1]}, {rows[0][2]}"

    # Uploads are deleted within the hour, and when the server stops.
    with gradio.Blocks(title="vlg", analytics_enabled=False, delete_cache=(600, 3000)) as page:
        gradio.Markdown("## Point at the object that a phrase describes")
        with gradio.Row():
            with gradio.Column():
                # The file as it is, so that it is decoded as `predict` would.
                photograph = gradio.Image(
                    label="Photograph", type="filepath", image_mode=None, sources=["upload", "clipboard"], height=420
                )
                phrase = gradio.Textbox(label="Phrase", placeholder="the dog on the left", max_lines=1)
                button = gradio.Button("Point", variant="primary")
            with gradio.Column():
                drawn = gradio.Image(label="Result", format="jpeg", interactive=False, height=420)
                verdict = gradio.Textbox(label="Answer", interactive=False)
                ranking = gradio.Dataframe(headers=COLUMNS, datatype="str", interactive=False)
        gradio.on([button.click, phrase.submit], point, [photograph, phrase], [drawn, ranking, verdict])
    return page
