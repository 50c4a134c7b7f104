"""Train, evaluate and predict with Keras 3.

KERAS_BACKEND=jax python examples/with_keras.py
"""

import keras
import numpy as np

import stoker

points = np.random.default_rng(0).normal(size=(3001, 16)).astype(np.float32)
source = stoker.Arrays({"x": points, "label": points[:, :4].argmax(axis=1)})
training = stoker.Loader(source.subset(slice(2500)), 64, shuffle=True, last="drop")
validation = stoker.Loader(source.subset(slice(2500, None)), 64)

model = keras.Sequential([keras.layers.Dense(4, activation="softmax")])
model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(training.as_keras(), validation_data=validation.as_keras(), epochs=2)

loss, accuracy = model.evaluate(validation.as_keras())
predicted = model.predict(validation.as_keras()).argmax(axis=1)
print(f"right on {accuracy:.1%} of {len(predicted)}")
