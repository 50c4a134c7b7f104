"""tf.data as TensorFlow's own ImageNet input has it, and on whole batches where it can be.

In that form the resize is not antialiased and photos stay channels-last, both to its advantage.
"""

import tensorflow as tf

from benchmarks.peers import workloads as w

_PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}


def cifar(setting: w.Setting) -> w.Epoch:
    images, labels = map(tf.constant, w.read_cifar(setting.data))
    side, padding = w.CIFAR_SIDE, w.CIFAR_PADDING

    def augment(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        batch = tf.pad(tf.gather(images, ids), [(0, 0), *[(padding, padding)] * 2, (0, 0)])
        count = tf.shape(ids)[0]
        rows, columns = (
            tf.random.uniform((count, 1), 0, 2 * padding + 1, tf.int32) + tf.range(side)
            for _ in range(2)
        )
        columns = tf.where(tf.random.uniform((count, 1)) < 0.5, columns[:, ::-1], columns)
        batch = tf.transpose(tf.gather(batch, rows, axis=1, batch_dims=1), (0, 2, 1, 3))
        batch = tf.transpose(tf.gather(batch, columns, axis=1, batch_dims=1), (0, 3, 2, 1))
        mean, std = (tf.reshape(values, (3, 1, 1)) for values in (w.BYTE_MEAN, w.BYTE_STD))
        return (tf.cast(batch, tf.float32) - mean) / std, tf.gather(labels, ids)

    ids = tf.data.Dataset.range(len(labels)).shuffle(len(labels)).batch(w.CIFAR_BATCH)
    return _epochs(ids.map(augment, **_PARALLEL))


def jpeg(setting: w.Setting) -> w.Epoch:
    files, labels = w.list_photos(setting.data)

    def load(file: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        encoded = tf.io.read_file(file)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(encoded),
            tf.zeros((1, 0, 4)),
            min_object_covered=0.0,
            aspect_ratio_range=w.RATIO,
            area_range=w.SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], size[:2]], 0)
        image = tf.image.decode_and_crop_jpeg(encoded, window, channels=3)
        image = tf.image.resize(tf.image.random_flip_left_right(image), (w.JPEG_SIDE,) * 2)
        return (image - mean) / std, label

    # Whole-image constants, because broadcasting along an axis of three is slow.
    shape = (w.JPEG_SIDE, w.JPEG_SIDE, 3)
    mean, std = tf.broadcast_to(w.BYTE_MEAN, shape), tf.broadcast_to(w.BYTE_STD, shape)
    dataset = tf.data.Dataset.from_tensor_slices((files, labels)).shuffle(len(files))
    return _epochs(dataset.map(load, **_PARALLEL).batch(w.JPEG_BATCH))


def _epochs(dataset: tf.data.Dataset) -> w.Epoch:
    dataset = dataset.prefetch(tf.data.AUTOTUNE)
    return lambda: sum(len(images) for images, _ in dataset)
