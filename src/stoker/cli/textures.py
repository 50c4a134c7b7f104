"""`stoker textures`: run a trained network in shaders."""

import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.errors import ConfigError, DataError
from stoker.sources.text import lines_of, printable

if TYPE_CHECKING:
    from stoker.fields import Array
    from stoker.textures.network.graph import Layer

app = typer.Typer(help="Run trained networks on GPUs that have only shaders.", no_args_is_help=True)

_IMAGENET_MEAN, _IMAGENET_STD = "0.485,0.456,0.406", "0.229,0.224,0.225"


@app.command()
def run(
    model: Annotated[Path, typer.Argument(help="An ONNX file, or a network that was saved.")],
    image: Annotated[Path, typer.Argument(help="A photograph.")],
    calibrate: Annotated[
        Path | None, typer.Option(help="For ONNX: a folder of photographs. Default: the image.")
    ] = None,
    mean: Annotated[
        str | None, typer.Option(help="By channel, as in 0.5,0.5,0.5. Default: ImageNet's.")
    ] = None,
    std: Annotated[str | None, typer.Option(help="The same for the deviation.")] = None,
    labels: Annotated[Path | None, typer.Option(help="A file with one class a line.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    device: Annotated[str, typer.Option(help="gles or gl.")] = "gles",
) -> None:
    """Classify a photograph, and show the time of each layer."""
    from stoker import textures
    from stoker.textures.network import inputs
    from stoker.textures.network.network import calibrated_of

    given = mean is not None or std is not None
    texts = (mean, std) if given else (_IMAGENET_MEAN, _IMAGENET_STD)
    means, stds = (None if text is None else text.split(",") for text in texts)
    normalisation = None
    if zipfile.is_zipfile(model):
        if calibrate:
            raise ConfigError(f"{model} is calibrated already; leave out --calibrate")
        net = textures.Network.load(model, device)
        normalisation = None if given else calibrated_of(net).normalisation
    elif calibrate:
        net = textures.Network.from_onnx(model, calibrate, device, mean=means, std=stds)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "too few calibration images")  # No other one runs.
            net = textures.Network.from_onnx(model, [image], device, mean=means, std=stds)
        print("Calibrated on this image alone, which flatters; --calibrate names a folder.")
    if not normalisation:
        normalisation = inputs.parse_normalisation(means, stds, net.input_shape)
        if not given:
            print("Normalised as for ImageNet; --mean and --std change that.")

    values = inputs.as_input(image, net.input_shape, normalisation)
    scores = net(values).ravel()
    if len(scores) != max(net.output_shape, default=1):
        raise ConfigError(f"{model} is no classifier: its output is {net.output_shape}")
    _show_classes(_probabilities(scores, calibrated_of(net).graph.layers[-1]), labels, top)
    _show_times(net.profile(values))


def _probabilities(scores: "Array", last: "Layer") -> "Array":
    """The scores are logits, unless the model ends in a softmax or a sigmoid."""
    from stoker.textures import softmax
    from stoker.textures.network.graph import Convolution, Elementwise, Softmax

    is_sigmoid = (
        isinstance(last, Convolution | Elementwise) and last.activation.function == "sigmoid"
    )
    if is_sigmoid or isinstance(last, Softmax):
        return scores
    # A single logit says yes or no, so it stands against zero.
    return softmax(scores) if len(scores) > 1 else softmax([scores[0], 0])[:1]


def _show_classes(probabilities: "Array", labels: Path | None, top: int) -> None:
    names = [""] * len(probabilities)
    if labels:
        try:
            names = lines_of(labels.read_bytes(), str(labels))
        except OSError as cause:
            raise DataError(f"cannot read {labels}: {cause}") from cause
    if len(names) != len(probabilities):
        raise ConfigError(f"{labels} has {len(names)} names, for {len(probabilities)} classes")
    table = Table("class", "probability", "", box=None, pad_edge=False)
    for index in (-probabilities).argsort(kind="stable")[:top]:
        table.add_row(str(index), f"{probabilities[index]:.1%}", Text(printable(names[index])))
    Console().print(table, "")


def _show_times(times: list[tuple[str, float]]) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("layer", overflow="fold")
    table.add_column("ms", justify="right")
    for name, seconds in [*times, (f"all {len(times)} layers", sum(x for _, x in times))]:
        table.add_row(Text(printable(name)), f"{1000 * seconds:.2f}")
    Console().print(table)
