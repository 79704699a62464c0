"""When the default segmenter or detector gets a pretrained encoder, and for how long it then trains."""

from capsnets.tasks.base import ChoiceInputs

ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
ENCODER_REASON = "a small set gains from its pretrained encoder"
MAX_IMAGES = 10_000
MIN_SIDE = 64  # its last map has a cell for every 32 pixels
_MAX_EPOCHS = 100


def uses_default_recipe(inputs: ChoiceInputs) -> bool:
    return inputs.given.get("recipe", "default") == "default"


def suits_pretrained_encoder(inputs: ChoiceInputs) -> bool:
    """Whether it is a small set of grey or RGB images, and the user has not shaped the encoder."""
    return (
        inputs.may_pretrain
        and uses_default_recipe(inputs)
        and not inputs.given.get("options", {}).keys() & {"backbone", "widths"}
        and count_images(inputs) <= MAX_IMAGES
        and inputs.sample.channels in (1, 3)
        and min(inputs.sample.median_size) >= MIN_SIDE
    )


def count_images(inputs: ChoiceInputs) -> int:
    return min(inputs.image_count, inputs.given.get("max_images", inputs.image_count))


def epochs_to_see(total: int, per_epoch: int, least: int) -> int:
    """The epochs in which a run sees about `total` samples, but no fewer than `least`."""
    return min(max(least, round(total / per_epoch)), _MAX_EPOCHS)
