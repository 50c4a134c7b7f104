"""What `stoker volume reconstruct` says before it starts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stoker.volume import Scene, Tracer
from stoker.volume.building.judging import blank_psnr, psnr
from stoker.volume.building.sweeps import ReconstructionPlan
from stoker.volume.files.saving import holds_scene
from stoker.volume.photos.pixels import is_masked

_MANY_MASKED = 0.01
_MOST_SAMPLES = 6


def announce(
    scene: Scene, plan: ReconstructionPlan, tracer: Tracer, background: str, output: Path
) -> Iterator[str]:
    if plan.is_resumed:
        some = plan.views[:: -(-len(plan.views) // _MOST_SAMPLES)]
        yield (
            f"Adding to the scene in {output}, which so far predicts these photographs at "
            f"{psnr(tracer, some, exposed=plan.gains):.1f} dB, and a blank picture at "
            f"{blank_psnr(tracer, some):.1f} dB. If they were calibrated in other coordinates, "
            "stop now; the scene is only saved at the end"
        )
    elif holds_scene(output):
        yield f"Replacing the scene in {output} once the new one is whole; --resume would add to it"

    if any(view.alpha is not None for view in plan.views):
        yield (
            "Taking the photographs as cut-outs, with empty space behind their transparent pixels; "
            "--transparent unknown would ignore those"
        )
    elif (share := np.mean([is_masked(view.image).mean() for view in plan.views])) > _MANY_MASKED:
        yield (
            f"Ignoring the {share:.0%} of pixels that are transparent or missing; "
            "for cut-outs, use --transparent empty"
        )

    camera = plan.views[0].camera
    corners = " ".join(f"{value:.6g}" for value in (*scene.lower, *scene.upper))
    yield (
        f"Learning from {len(plan.views)} photographs of {camera.width}x{camera.height}, "
        f"with --bounds {corners} --cell {plan.cell:.3g} --refinements {plan.refinements} "
        f"--sweeps {plan.sweeps} --background {background}{' --gains' * plan.gains}"
    )
