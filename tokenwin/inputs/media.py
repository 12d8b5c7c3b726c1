"""Images, video and sound are refused: given only the text, a model would be asked another question."""

from tokenwin.errors import InputError

MEDIA_COLUMNS = ("image", "images", "image_url", "image_path", "video", "videos", "audio", "audios")


def not_text(what: str, where: str) -> InputError:
    return InputError(
        f"{where} holds {what}, and only text can be scored. "
        "Remove such rows, or rename a column that holds something else."
    )
