"""`stoker volume`: reconstruct a scene from photographs, and make pictures and meshes of it."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.errors import ConfigError

if TYPE_CHECKING:
    from stoker.volume import Scene, Tracer

_GAINS_NOTE = "gains"  # In a scene's metadata: "yes" if photographs are evened out for it.

app = typer.Typer(
    help="Reconstruct a 3D scene from calibrated photographs, and render it.", no_args_is_help=True
)


class ImageKind(enum.StrEnum):
    """The choice of what `stoker volume render` shows."""

    PICTURE = "picture"
    GREY = "grey"
    DEPTH = "depth"
    PRE = "pre"
    VIS = "vis"
    NORM = "norm"


_VIEWS_HELP = "A COLMAP model, a transforms.json, a Middlebury file, or a folder with one."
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
    typer.Option(help="black, white, learned or uniform (anything). Default: what suits."),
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
    sweeps: Annotated[
        int | None, typer.Option(help="Passes over the photographs at each level. Default: 2 or 3.")
    ] = None,
    blocks: Annotated[
        tuple[int, int, int] | None,
        typer.Option(metavar="I J K", help="Pieces along each axis. Default: to suit the devices."),
    ] = None,
    hold_out: Annotated[
        str | None,
        typer.Option(
            metavar="N|NAMES",
            help="Judge the scene by every Nth photograph, or by a.jpg,b.jpg. 0 learns from all. "
            "Default: 8, or 0 with --resume.",
        ),
    ] = None,
    background: Background = None,
    devices: Devices = None,
    memory: Memory = "1GB",
    colour: Annotated[bool, typer.Option("--colour", help="Keep the colours.")] = False,
    masks: Annotated[
        Path | None, typer.Option(help="A folder of masks, whose black parts are transparent.")
    ] = None,
    transparent: Annotated[
        str, typer.Option(help="What transparent pixels are: empty, unknown, or auto.")
    ] = "auto",
    gains: Annotated[
        bool | None,
        typer.Option(help="Even out the exposures. Default: with a learned background."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Add the photographs to the scene in --output.")
    ] = False,
) -> None:
    """Build a scene from photographs, and say how well it predicts others."""
    import dataclasses

    from rich.console import Console
    from rich.progress import track

    from stoker import volume
    from stoker.cli import volume_messages
    from stoker.units import parse_bytes
    from stoker.volume.building import judging, plans, starting
    from stoker.volume.files import saving
    from stoker.volume.photos.calibration import read_points
    from stoker.volume.photos.views import pinholes
    from stoker.volume.tracing.backgrounds import noted_in

    if resume:
        scene = volume.Scene.open(output)
        if bounds or cell or blocks or (colour and not scene.colour):
            raise ConfigError("--resume keeps the scene's own bounds, cell, blocks and colour")
        colour = scene.colour
    points = read_points(views)
    everything = volume.read_views(
        views, scale, images=images, colour=colour, masks=masks, transparent=transparent
    )
    if resume:
        training, held_out = judging.hold_out(everything, hold_out or "0", views)
        plan = plans.plan_more(training, scene, refinements=refinements, sweeps=sweeps)
        gains = _has_gains(scene) if gains is None else gains
        background = background or noted_in(scene)
    else:
        background = background or plans.guess_background(everything)
        # The first photograph of a walk lies beyond the others, so they cannot predict it.
        first = 4 if background == "learned" and not hold_out else 0
        training, held_out = judging.hold_out(everything, hold_out or "8", views, first)
        scene, plan = starting.start(
            training,
            pinholes(everything),
            points,
            background=background,
            bounds=bounds,
            cell=cell,
            refinements=refinements,
            sweeps=sweeps,
            blocks=blocks,
            devices=len(devices or ["cpu"]),
            memory=parse_bytes(memory, "memory"),
        )
        gains = background == "learned" if gains is None else gains
    plans.require_in_sight(scene, pinholes(training))
    plan = dataclasses.replace(plan, gains=gains)
    if gains or _has_gains(scene):
        scene.metadata[_GAINS_NOTE] = "yes" if gains else "no"

    with _tracer(scene, devices, memory, background) as tracer:
        saving.require_writable(output)
        for line in volume_messages.announce(scene, plan, tracer, background, output):
            typer.echo(line)
        for _ in track(plan.run(tracer), "Updating", len(plan), console=Console(stderr=True)):
            pass
        scene.save(output)
        typer.echo(f"Saved {scene.cells:,} cells in {output}")
        for line in judging.report(tracer, held_out, gains=gains) if held_out else ():
            typer.echo(line)
        for stats in tracer.stats():
            typer.echo(str(stats))


@app.command()
def render(
    saved: Saved,
    output: Picture,
    image: Annotated[
        ImageKind, typer.Option(help="What to show. pre, vis and norm need --views.")
    ] = ImageKind.PICTURE,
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
    from stoker.volume.model.colours import GREY_OF_RGB
    from stoker.volume.orbits import Orbit
    from stoker.volume.photos.cameras import scaled
    from stoker.volume.photos.reading import read_view
    from stoker.volume.photos.views import pinholes

    require_picture_name(output)
    if view and not views:
        raise ConfigError("--view needs --views, the file that lists it")
    scene = Scene.open(saved)
    path = Orbit.of(scene)
    photo = read_view(views, view, scale, images=images, colour=scene.colour) if views else None
    camera = pinholes([photo])[0] if photo else scaled(path.camera, scale)
    path = dataclasses.replace(path, camera=camera)
    with _tracer(scene, devices, memory, background) as tracer:
        if image in (ImageKind.PICTURE, ImageKind.GREY, ImageKind.DEPTH):
            trace = tracer.depth if image is ImageKind.DEPTH else tracer.render
            frames = [trace(camera) for camera in path.cameras(orbit)]
        elif photo and orbit == 1:
            frames = [getattr(tracer.pre_vis(photo), image)]
        else:
            raise ConfigError(f"--image {image} needs a photograph: give --views, and no --orbit")
    if image is ImageKind.GREY and scene.colour:
        frames = [frame @ GREY_OF_RGB for frame in frames]
    write_picture(output, frames, stretch=image in (ImageKind.DEPTH, ImageKind.PRE, ImageKind.NORM))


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
    from stoker.volume.building.exposures import Exposure
    from stoker.volume.photos.reading import read_view

    require_picture_name(output)
    scene = Scene.open(saved)
    judged = read_view(views, view, scale, images=images, photo=photo, colour=scene.colour)
    with _tracer(scene, devices, memory, background) as tracer:
        if _has_gains(scene):
            judged = Exposure.of(judged, tracer).undone(judged)
        write_picture(output, [tracer.change(judged, forgive_edges=True)])


@app.command()
def export(
    saved: Saved,
    output: Annotated[Path, typer.Option("--output", "-o", help="A .glb, .obj or .ply file.")],
    threshold: Annotated[float, typer.Option(help="The least opacity of a solid cell.")] = 0.3,
    mesh: Annotated[
        bool, typer.Option("--mesh", help="Give a .ply the mesh too, in place of points.")
    ] = False,
) -> None:
    """Write a scene's surfaces as a mesh, or its solid cells as PLY points."""
    from stoker.volume import Scene
    from stoker.volume.exports.meshes import SUFFIXES, write_mesh
    from stoker.volume.exports.points import write_ply

    if output.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"the name of {output} must end in one of {', '.join(SUFFIXES)}")
    scene = Scene.open(saved)
    if mesh or output.suffix.lower() != ".ply":
        typer.echo(f"Wrote {write_mesh(scene, output, threshold):,} triangles to {output}")
    else:
        count = write_ply(scene, output, threshold)
        typer.echo(f"Wrote {count:,} points to {output}; --mesh writes triangles")


def _has_gains(scene: "Scene") -> bool:
    return scene.metadata.get(_GAINS_NOTE) == "yes"


def _tracer(
    scene: "Scene", devices: list[str] | None, memory: str, background: str | None
) -> "Tracer":
    from stoker.volume import Tracer

    return Tracer(scene, devices or "cpu", memory=memory, background=background)
