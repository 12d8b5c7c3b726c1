"""Make images.parquet: SmolVLM describes shapes that are drawn here. It takes a few minutes of one core."""

import itertools
import json
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download
from msgspec.structs import replace
from PIL import Image, ImageDraw

import tokenwin as tw
from tokenwin.run.records import Detail

OUTPUT = Path(__file__).absolute().with_name("images.parquet")
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOURS, SHAPES = ("red", "green", "blue", "yellow", "purple", "orange"), ("circle", "square")
QUESTION = "<image>What color is the {shape}? Answer in a full sentence."
# So small a model needs an example, or it may answer in one word.
EXAMPLE = [
    {"role": "user", "content": "What color is coal? Answer in a full sentence."},
    {"role": "assistant", "content": "The color of the coal is black."},
]


def problem(colour: str, shape: str) -> tw.Problem:
    """With a crop of the shape as its privileged image."""
    image, box = Image.new("RGB", (256, 256), "white"), (64, 64, 192, 192)
    draw = ImageDraw.Draw(image)
    (draw.ellipse if shape == "circle" else draw.rectangle)(box, fill=colour)
    return tw.Problem(
        [*EXAMPLE, {"role": "user", "content": QUESTION.format(shape=shape)}],
        colour,
        images=[image],
        image_columns={"teacher_images": [image.crop((48, 48, 208, 208))]},
    )


def names_the_colour(response: str, problem: tw.Problem) -> float:
    return float(str(problem.answer) in response.lower())


def without_image_splitting(folder: Path) -> None:
    """A copy of the model that takes an image as one tile, and not as 17."""
    folder.mkdir()
    for file in Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])).iterdir():
        if file.name == "preprocessor_config.json":
            config = json.loads(file.read_text()) | {"do_image_splitting": False}
            (folder / file.name).write_text(json.dumps(config))
        else:
            (folder / file.name).symlink_to(file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        without_image_splitting(student := Path(scratch, MODEL.partition("/")[2]).resolve())
        run = tw.score(
            student=student,
            teachers=["self"],
            contexts=["same_as_student", "privileged_image", "blank_image", "other_image"],
            dataset=list(map(problem, COLOURS, itertools.cycle(SHAPES))),
            reward=names_the_colour,
            max_new_tokens=24,
            temperature=0,
        )
    # The scratch folder's path would mean nothing to a reader.
    records = (entry.read(Detail.TOP_TOKENS) for entry in run.contents.index)
    tw.Run([replace(r, provenance=r.provenance.replace(str(student), student.name)) for r in records]).save(
        OUTPUT
    )
