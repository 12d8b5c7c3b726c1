"""Images: find them in a row, read them safely, and make each the one picture that every model is sent."""

from tokenwin.inputs.images.preparing import blank_like, prepared
from tokenwin.inputs.images.sources import ImageLimits
from tokenwin.text.pictures import BadImage

__all__ = ["BadImage", "ImageLimits", "blank_like", "prepared"]
