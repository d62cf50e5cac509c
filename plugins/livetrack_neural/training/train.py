"""Fine-tuning of the whole-cell network and training of the embedding, with held-out scores."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from livetrack.errors import ConfigurationError
from livetrack.plugin import check_outputs_absent, wrap_write_errors
from livetrack.plugin.training import torch
from livetrack.training.examples import LabelledImage, crop_labelled_images
from livetrack.training.fitting import fit_model
from livetrack.training.model import export_model, load_checkpoint
from livetrack.training.rendering import render_examples
from livetrack_neural import WEIGHTS
from livetrack_neural.training.embedding import train_embedding
from livetrack_neural.training.scoring import format_scores, score_model
from livetrack_neural.training.videos import (
    Split,
    Video,
    hold_out_videos,
    read_videos,
    split_videos,
)

_DETECTOR_FILE_NAME = "detector.onnx"
_EMBEDDING_FILE_NAME = "embedding.onnx"
_LEARNING_RATE = 0.001
_LABELLED_FRACTION = 0.5
"""The remainder of each batch is rendered, which preserves the outputs that have no labels."""
_CROPS_PER_STEP = 4
_MAX_CROP_COUNT = 1500
"""Limit for the rendered and for the labelled crops. Each set then occupies 270 MB."""
_PROGRESS_LINE_COUNT = 10


def train_models(
    input_directories: Sequence[Path],
    output_directory: Path,
    *,
    head_px: float | None,
    folds_directory: Path | None,
    step_count: int,
    seed: int,
    overwrite: bool,
    print_line: Callable[[str], object],
) -> None:
    """Print held-out scores, then train on all frames and write both models as ONNX files.

    Args:
        input_directories: Reviewed results or labelled videos; see `read_videos`.
        output_directory: Destination of the models that are trained on all frames.
        head_px: Head length in labelled videos, if known.
        folds_directory: If set, each video is held out in turn, and the subdirectory without-NAME
            receives the models that are trained without the video NAME.
        step_count: Number of batches for fine-tuning. The embedding's number scales with it.
        seed: Seed of all random number generators.
        overwrite: Whether to replace existing models.
        print_line: Called with each line of progress and of results.
    """
    # With several threads, the order of summation would depend on the computer.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    videos = read_videos(input_directories, head_px)
    if folds_directory and len(videos) < 2:
        raise ConfigurationError("`folds` requires at least two videos, but there is one.")
    splits_by_directory = {
        folds_directory / f"without-{name}": hold_out_videos(videos, [name])
        for name in videos
        if folds_directory
    }
    default_split = split_videos(videos)
    for directory in (*splits_by_directory, output_directory):
        if not overwrite:
            check_outputs_absent(directory, [_DETECTOR_FILE_NAME, _EMBEDDING_FILE_NAME])
        with wrap_write_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
    for name, video in videos.items():
        head_count = sum(frame.is_sperm.sum() for frame in video)
        print_line(f"{name}: {len(video):,} frames, {head_count:,} labelled heads")

    trainer = _Trainer(step_count, seed, print_line)
    score_lines = []
    for directory, split in splits_by_directory.items():
        score_lines += trainer.score_split(split, directory)
        trainer.write_embedding(split.training, directory)
    if not splits_by_directory:
        with TemporaryDirectory() as temporary_directory:
            score_lines = trainer.score_split(default_split, Path(temporary_directory))
    trainer.write_detector(list(videos.values()), output_directory, "All frames")
    trainer.write_embedding(list(videos.values()), output_directory)
    for line in score_lines:
        print_line(line)
    print_line(f"To use it: --set detect.cell_model={output_directory / _DETECTOR_FILE_NAME}")


class _Trainer:
    """Training runs that share their settings and their rendered examples."""

    def __init__(self, step_count: int, seed: int, print_line: Callable[[str], object]) -> None:
        self._step_count = step_count
        self._seed = seed
        self._print_line = print_line
        self._crop_count = min(_CROPS_PER_STEP * step_count, _MAX_CROP_COUNT)
        print_line(f"Rendering {self._crop_count:,} examples")
        self._rendered = render_examples(self._crop_count, seed)

    def score_split(self, split: Split, directory: Path) -> list[str]:
        """Fine-tune without the held-out frames, into `directory`, and return lines of scores."""
        self.write_detector(split.training, directory, "Without held-out frames")
        before = score_model(None, split.held_out)
        after = score_model(directory / _DETECTOR_FILE_NAME, split.held_out)
        lines = [
            f"Held-out score on {split.description}:",
            f"  before: {format_scores(before)}",
            f"  after:  {format_scores(after)}",
        ]
        if (after.f_measure or 0) < (before.f_measure or 0):
            lines.append("  The shipped model scores higher. Add labels, or keep that model.")
        return lines

    def write_detector(self, videos: Sequence[Video], directory: Path, stage_name: str) -> None:
        """Fine-tune the shipped whole-cell network on `videos`, and write it to `directory`."""
        printed_count = 0

        def print_progress(step: int, loss: float) -> None:
            nonlocal printed_count
            if (due_count := step * _PROGRESS_LINE_COUNT // self._step_count) > printed_count:
                printed_count = due_count
                self._print_line(
                    f"{stage_name}: step {step} of {self._step_count}, loss {loss:.3f}"
                )

        images = [
            LabelledImage(
                frame.pixels,
                frame.head_length_px,
                frame.xy_px[frame.is_sperm],
                frame.xy_px[~frame.is_sperm],
            )
            for video in videos
            for frame in video
        ]
        model = load_checkpoint()
        fit_model(
            model,
            self._rendered,
            crop_labelled_images(images, self._crop_count, self._seed),
            self._step_count,
            _LEARNING_RATE,
            self._seed,
            labelled_fraction=_LABELLED_FRACTION,
            on_progress=print_progress,
        )
        with wrap_write_errors(directory):
            export_model(model, directory / _DETECTOR_FILE_NAME)

    def write_embedding(self, videos: Sequence[Video], directory: Path) -> None:
        """Train the embedding on `videos`, or copy the shipped one if no frame has two objects."""
        usable_videos = [[frame for frame in video if len(frame.id) > 1] for video in videos]
        with wrap_write_errors(directory):
            if usable_videos := list(filter(None, usable_videos)):
                self._print_line("Training the embedding")
                embedding = train_embedding(usable_videos, 1 + self._step_count // 5, self._seed)
                embedding.save_onnx(directory / _EMBEDDING_FILE_NAME)
            else:
                shutil.copyfile(WEIGHTS / _EMBEDDING_FILE_NAME, directory / _EMBEDDING_FILE_NAME)
        self._print_line(f"Wrote {directory}")
