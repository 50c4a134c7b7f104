"""Transform kernels alone: on one thread beside a plain uint8 to float32 copy, and on devices."""

import itertools

import numpy as np

from benchmarks.measure import race, verdict
from stoker import transforms as T
from stoker.devices import device
from stoker.errors import DeviceError
from stoker.fields import Field
from stoker.native.hashing import sample_keys
from stoker.native.program import Program
from stoker.native.sample_addresses import SampleAddresses
from stoker.transforms.compiler.entries import build_chains
from stoker.transforms.compiler.pipeline import DevicePipeline
from stoker.transforms.compiler.stage import DevicePointer, DeviceWork, Work

DATA_BYTES = 50_000 * 3 * 32 * 32
SLOTS, DEVICE_BATCHES = 4, 16
CIFAR = "crop, flip, normalise"
LIMIT = "limit: copy in order"
FINISH = [T.ToFloat(), T.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))]


def run(folder):
    data = np.random.default_rng(0).integers(256, size=DATA_BYTES, dtype=np.uint8)
    for side, batch_size in [(32, 512), (57, 128), (224, 32)]:
        images = data[: DATA_BYTES - DATA_BYTES % (3 * side**2)].reshape(-1, 3, side, side)
        shares = compare(f"{side} x {side} images", images, batch_size, geometry(side))
        if side == 32:
            verdict("cifar, share of the limit", shares[CIFAR], at_least=0.7)
    compare("224 x 224 images, each also normalised", images, batch_size, augmentations())
    for name in ("cuda", "opencl"):
        try:
            on_device(device(name), data.reshape(-1, 3, 32, 32), 512)
        except DeviceError as error:
            print(f"\n{name} is left out: {error}")


def geometry(side):
    crop, flip = T.RandomCrop(side, padding=4), T.RandomHorizontalFlip()
    reflecting = T.RandomCrop(side, padding=4, padding_mode="reflect")
    return {
        "ToFloat": [T.ToFloat()],
        CIFAR: [crop, flip, *FINISH],
        "... reflecting": [reflecting, flip, *FINISH],
        "... to channels last": [crop, flip, *FINISH, T.ChannelsLast()],
        "... to bfloat16": [crop, flip, *FINISH, T.ToFloat("bfloat16")],
    }


def augmentations():
    return {
        "ColorJitter, all four": [T.ColorJitter(0.4, 0.4, 0.4, 0.1), *FINISH],
        "RandomGrayscale(1)": [T.RandomGrayscale(1), *FINISH],
        "GaussianBlur(23)": [T.GaussianBlur(23), *FINISH],
        "GaussianNoise": [T.GaussianNoise(), *FINISH],
        "RandomErasing(1)": [*FINISH, T.RandomErasing(1)],
    }


def compare(title, images, batch_size, chains):
    contenders = {name: shuffled(images, batch_size, chain) for name, chain in chains.items()}
    rates = race(title, {LIMIT: copied(images, batch_size), **contenders}, seconds=0.1)
    shares = {name: rates[name] / rates[LIMIT] for name in chains}
    print("  shares of the limit:", ", ".join(f"{share:.2f}" for share in shares.values()))
    return shares


def stage_of(chain, images):
    fields = {"image": Field(images.shape[1:], images.dtype)}
    (stage,) = build_chains({0: {"image": chain}}, fields, lambda *_: None, {})["image"].finish()
    return stage


def ring(batch_size, field):
    shape = (batch_size, *field.shape)
    return [device("cpu").allocate_staging(shape, field.dtype) for _ in range(SLOTS)]


def copied(images, batch_size):
    slots = ring(batch_size, Field(images.shape[1:], np.float32))
    firsts = range(0, len(images) - batch_size, batch_size)

    def epoch():
        for first, slot in zip(firsts, itertools.cycle(slots)):
            np.copyto(slot, images[first : first + batch_size])
        return len(firsts) * batch_size

    return epoch


def shuffled(images, batch_size, chain):
    stage = stage_of(chain, images)
    order, rows = np.random.default_rng(0).permutation(len(images)), SampleAddresses.of(images)
    batches = order[: len(order) - len(order) % batch_size].reshape(-1, batch_size)
    works = [
        Work(
            batch_size,
            sample_keys(0, 0, ids),
            SampleAddresses(rows.base, rows.offsets[ids]),
            SampleAddresses.of(slot),
        )
        for ids, slot in zip(batches, itertools.cycle(ring(batch_size, stage.output)))
    ]

    def epoch():
        for work in works:
            program = Program()
            stage.add_to(program, work)
            program.run()
        return batches.size

    return epoch


def on_device(target, images, batch_size):
    queue = target.current_queue()

    def uploaded(array):
        memory = target.allocate(array.shape, array.dtype)
        queue.upload(memory, array)
        return DevicePointer(memory)

    ids = np.random.default_rng(0).permutation(len(images))
    keys, source, rows = map(uploaded, (sample_keys(0, 0, ids), images, ids))
    slot = DevicePointer(target.allocate((batch_size, *images.shape[1:]), np.float32))
    works = [
        DeviceWork(batch_size, keys._replace(offset=at), source, slot, rows._replace(offset=at))
        for at in range(0, 8 * batch_size * DEVICE_BATCHES, 8 * batch_size)
    ]

    def contender(chain):
        stage = stage_of(chain, images)
        pipeline = DevicePipeline(queue, stage.input, [stage], batch_size)

        def batches():
            for work in works:
                pipeline.launch(work)
            queue.record().wait()
            return len(works) * batch_size

        return batches

    chains = {CIFAR: geometry(32)[CIFAR], **augmentations()}
    title = f"32 x 32 images resident on {target.description}"
    rates = race(title, {name: contender(chain) for name, chain in chains.items()}, seconds=0.1)
    if not target.is_processor:
        verdict("cifar, million images a second", rates[CIFAR] / 1e6, at_least=10)
