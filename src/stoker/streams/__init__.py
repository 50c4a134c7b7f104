"""The same windows over time series for training and for live serving."""

from stoker.streams.feeds.bars import resample
from stoker.streams.feeds.database import sql
from stoker.streams.feeds.feed import EndOfStream, Feed
from stoker.streams.feeds.files import read
from stoker.streams.feeds.merge import align
from stoker.streams.feeds.push import Push
from stoker.streams.preprocessor import Preprocessor
from stoker.streams.stages.builtin import (
    EMA,
    Diff,
    LogReturn,
    MinMax,
    RollingMax,
    RollingMean,
    RollingMin,
    RollingStd,
    ZScore,
)
from stoker.streams.stages.calendar import Calendar
from stoker.streams.stages.fill import Fill
from stoker.streams.stages.stage import Custom, Stage
from stoker.streams.stages.standardize import Standardize
from stoker.streams.window import Window
from stoker.streams.windows import Windows

__all__ = [
    "EMA",
    "Calendar",
    "Custom",
    "Diff",
    "EndOfStream",
    "Feed",
    "Fill",
    "LogReturn",
    "MinMax",
    "Preprocessor",
    "Push",
    "RollingMax",
    "RollingMean",
    "RollingMin",
    "RollingStd",
    "Stage",
    "Standardize",
    "Window",
    "Windows",
    "ZScore",
    "align",
    "read",
    "resample",
    "sql",
]
