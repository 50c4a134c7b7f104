"""`stoker volume`: reconstruct a scene from photographs, and make pictures and points of it."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.errors import ConfigError

if TYPE_CHECKING:
    from stoker.volume import Scene, Tracer

app = typer.Typer(
    help="Reconstruct a 3D scene from calibrated photographs, and render it.", no_args_is_help=True
)


class ImageKind(enum.StrEnum):
    """The choice of what `stoker volume render` shows."""

    GREY = "grey"
    DEPTH = "depth"
    PRE = "pre"
    VIS = "vis"
    NORM = "norm"


_VIEWS_HELP = "A Middlebury parameter file, a COLMAP text model, or a folder with one."
_PICTURE_HELP = "A .png, .gif or .webp picture, or a .tif of float32 values."

Saved = Annotated[Path, typer.Argument(metavar="SCENE", help="A scene's folder or XML file.")]
Picture = Annotated[Path, typer.Option("--output", "-o", help=_PICTURE_HELP)]
Scale = Annotated[float, typer.Option(help="Resize the photographs and pictures by this factor.")]
Images = Annotated[Path | None, typer.Option(help="The photographs' folder, if it is unusual.")]
Devices = Annotated[
    list[str] | None,
    typer.Option("--device", help="cpu (the default), opencl:N or cuda:N. Repeat it for several."),
]
Memory = Annotated[str, typer.Option(help="How much of the scene each device may hold.")]
Background = Annotated[
    str | None,
    typer.Option(help="black, white or uniform (anything). Default: as the photographs suggest."),
]


@app.command()
def reconstruct(
    views: Annotated[Path, typer.Argument(help=_VIEWS_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The scene's folder.")],
    scale: Scale = 1.0,
    images: Images = None,
    bounds: Annotated[
        tuple[float, float, float, float, float, float] | None,
        typer.Option(metavar="X Y Z X Y Z", help="Lower and upper corner. Default: estimated."),
    ] = None,
    cell: Annotated[
        float | None, typer.Option(help="The side of the starting cells. Default: a few pixels.")
    ] = None,
    refinements: Annotated[
        int | None, typer.Option(help="How often solid cells are halved. Default: to a pixel.")
    ] = None,
    sweeps: Annotated[int, typer.Option(help="Passes over the photographs at each level.")] = 2,
    blocks: Annotated[
        tuple[int, int, int] | None,
        typer.Option(metavar="I J K", help="Pieces along each axis. Default: to suit the devices."),
    ] = None,
    hold_out: Annotated[
        int, typer.Option(help="Judge the scene by every so many photographs; 0 learns from all.")
    ] = 8,
    background: Background = None,
    devices: Devices = None,
    memory: Memory = "1GB",
) -> None:
    """Build a scene from photographs, and say how well it predicts others."""
    import numpy as np
    from rich.console import Console
    from rich.progress import track

    from stoker import volume
    from stoker.units import parse_bytes
    from stoker.volume import reconstruction
    from stoker.volume.files import saving
    from stoker.volume.orbits import Orbit
    from stoker.volume.photos.bounds import estimate_bounds
    from stoker.volume.photos.calibration import read_points
    from stoker.volume.scene import grid_shape

    everything = volume.read_views(views, scale, images=images)
    training, held_out = reconstruction.hold_out(everything, hold_out)
    cameras = [view.camera for view in everything]
    lower, upper = np.reshape(bounds or estimate_bounds(cameras, read_points(views)), (2, 3))
    schedule = reconstruction.plan(
        training, lower, upper, cell=cell, refinements=refinements, sweeps=sweeps
    )
    shape, budget = grid_shape(lower, upper, schedule.cell), parse_bytes(memory, "memory")
    cuts = blocks or reconstruction.choose_blocks(shape, len(devices or ["cpu"]), budget)
    scene = volume.Scene.create(lower, upper, schedule.cell, cuts)
    scene.metadata["background"] = background or reconstruction.guess_background(training)
    Orbit.through(cameras, scene).note_in(scene)

    with _tracer(scene, devices, memory) as tracer:
        saving.require_writable(output)
        corners = " ".join(f"{value:.6g}" for value in (*lower, *upper))
        typer.echo(
            f"Learning from {len(training)} photographs of {cameras[0].width}x{cameras[0].height}, "
            f"with --bounds {corners} --cell {schedule.cell:.3g} "
            f"--refinements {schedule.refinements} --background {scene.metadata['background']}"
        )
        for _ in track(
            schedule.run(tracer), "Updating", len(schedule), console=Console(stderr=True)
        ):
            pass
        scene.save(output)
        typer.echo(f"Saved {scene.cells:,} cells in {output}")
        if held_out:
            decibels = reconstruction.psnr(tracer, held_out)
            typer.echo(f"PSNR on {len(held_out)} held-out photographs: {decibels:.2f} dB")
        for stats in tracer.stats():
            typer.echo(str(stats))


@app.command()
def render(
    saved: Saved,
    output: Picture,
    image: Annotated[
        ImageKind, typer.Option(help="What to show. pre, vis and norm need --views.")
    ] = ImageKind.GREY,
    views: Annotated[Path | None, typer.Option(help=_VIEWS_HELP)] = None,
    view: Annotated[
        str | None, typer.Option(help="The name of one of --views. Default: the first.")
    ] = None,
    orbit: Annotated[
        int, typer.Option(min=1, metavar="FRAMES", help="Go once around the scene in these frames.")
    ] = 1,
    scale: Scale = 1.0,
    images: Images = None,
    background: Background = None,
    devices: Devices = None,
    memory: Memory = "1GB",
) -> None:
    """Make a picture or an animation of a scene."""
    import dataclasses

    from stoker.cli.volume_pictures import require_picture_name, write_picture
    from stoker.volume import Scene
    from stoker.volume.orbits import Orbit
    from stoker.volume.photos.cameras import scaled
    from stoker.volume.photos.views import read_view

    require_picture_name(output)
    if view and not views:
        raise ConfigError("--view needs --views, the file that lists it")
    scene = Scene.open(saved)
    path = Orbit.of(scene)
    photo = read_view(views, view, scale, images=images) if views else None
    path = dataclasses.replace(path, camera=photo.camera if photo else scaled(path.camera, scale))
    with _tracer(scene, devices, memory, background) as tracer:
        if image in (ImageKind.GREY, ImageKind.DEPTH):
            trace = tracer.render if image is ImageKind.GREY else tracer.depth
            frames = [trace(camera) for camera in path.cameras(orbit)]
        elif photo and orbit == 1:
            frames = [getattr(tracer.pre_vis(photo), image)]
        else:
            raise ConfigError(f"--image {image} needs a photograph: give --views, and no --orbit")
    write_picture(output, frames, stretch=image not in (ImageKind.GREY, ImageKind.VIS))


@app.command()
def change(
    saved: Saved,
    output: Picture,
    views: Annotated[Path, typer.Option(help=_VIEWS_HELP)],
    view: Annotated[
        str | None, typer.Option(help="The name of one of --views. Default: the first.")
    ] = None,
    photo: Annotated[
        Path | None, typer.Option(help="Judge this photograph, taken with that view's camera.")
    ] = None,
    scale: Scale = 1.0,
    images: Images = None,
    background: Background = None,
    devices: Devices = None,
    memory: Memory = "1GB",
) -> None:
    """Map what a photograph shows that the scene does not: 0 is as expected, 1 is new."""
    from stoker.cli.volume_pictures import require_picture_name, write_picture
    from stoker.volume import Scene
    from stoker.volume.photos.views import read_view

    require_picture_name(output)
    judged = read_view(views, view, scale, images=images, photo=photo)
    with _tracer(Scene.open(saved), devices, memory, background) as tracer:
        write_picture(output, [tracer.change(judged)])


@app.command()
def export(
    saved: Saved,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .ply file.")],
    threshold: Annotated[float, typer.Option(help="The least opacity of a solid cell.")] = 0.3,
) -> None:
    """Write the solid cells of a scene as PLY points."""
    from stoker.volume import Scene
    from stoker.volume.ply import write_ply

    typer.echo(f"Wrote {write_ply(Scene.open(saved), output, threshold):,} points to {output}")


def _tracer(
    scene: "Scene", devices: list[str] | None, memory: str, background: str | None = None
) -> "Tracer":
    from stoker.volume import Tracer

    background = background or scene.metadata.get("background", "uniform")
    return Tracer(scene, devices or "cpu", memory=memory, background=background)
