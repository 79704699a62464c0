"""The classifiers. Importing a file registers its models."""

from capsnets.models.classification import ar_capsnet as ar_capsnet
from capsnets.models.classification import capsnet as capsnet
from capsnets.models.classification import capsule_head as capsule_head
from capsnets.models.classification import deepcaps as deepcaps
from capsnets.models.classification import densenet as densenet
from capsnets.models.classification import efficient_capsnet as efficient_capsnet
from capsnets.models.classification import em_capsnet as em_capsnet
from capsnets.models.classification import fastnet as fastnet
from capsnets.models.classification import gcaps as gcaps
from capsnets.models.classification import inverted as inverted
from capsnets.models.classification import mixcaps as mixcaps
from capsnets.models.classification import pt_capsnet as pt_capsnet
from capsnets.models.classification import resnet as resnet
from capsnets.models.classification import sovnet as sovnet
from capsnets.models.classification import sr_capsnet as sr_capsnet
from capsnets.models.classification import wide_resnet as wide_resnet
