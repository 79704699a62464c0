# The papers' tables, for `capsnets study NAME --table KEY`. Each row is a model, as `--models` takes it, and the millions
# of parameters that the paper prints for it. The options are laid over those of the model's `paper` recipe.

pt-2:
  study: affine
  data: cifar10
  rows:
    # The paper gives only the sizes of these three. The first and the third have widths that were chosen to match.
    "capsnet:{padded: false, leaky: false, bias: false, capsules: 34}": 8.5
    "em_capsnet:{width: 32}": 0.32
    "gcaps:{widths: [60, 120, 120, 240]}": 7.8
    sr_capsnet: 3.2
    "deepcaps:{side: 32}": 8.5
    sovnet: 7.3
    pt_capsnet: 0.29
pt-3:
  study: compare
  data: cifar10
  rows: {resnet110: 1.73, pt_resnet110: 1.12, wrn28: 36.48, pt_wrn28: 19.21, densenet100: 0.76916, pt_densenet100: 0.72711}
pt-4:
  study: compare
  data: cifar100
  rows: {resnet110: 1.74, pt_resnet110: 1.16, wrn28: 36.54, pt_wrn28: 19.23, densenet100: 0.80003, pt_densenet100: 0.65528}
pt-5:
  study: compare
  data: fashion-mnist
  rows: {resnet110: 1.73, pt_resnet110: 1.12, wrn28: 36.48, pt_wrn28: 19.21, densenet100: 0.76873, pt_densenet100: 0.72645}
pt-6:  # on ISIC 2018, which the user gives
  study: compare
  rows: {unet: 31.1, pt_unet: 19.8, deeplabv3plus: 59.3, pt_deeplabv3plus: 44.6}
pt-7:  # on Pascal VOC, which the user gives
  study: compare
  rows: {yolo: 7.3, pt_yolo: 6.3}

mixcaps-2:
  study: compare
  data: cifar10
  rows:
    "capsnet:{padded: false, leaky: false, bias: false, capsules: 32, iterations: 1}": 7.99
    "em_capsnet:{backbone: simple, iterations: 2}": 0.45
    "ar_capsnet:{dim: 16, depth: 1}": 3.3
    "inverted_simple:{iterations: 4}": 0.56
    mixcaps_simple: 0.55
    "mixcaps_hybrid:{paths: matrix}": 0.31
mixcaps-3:
  study: compare
  data: cifar10
  rows:
    "capsnet:{backbone: wide_resnet, padded: false, leaky: false, bias: false, capsules: 32}": 12.45
    "em_capsnet:{backbone: resnet}": 1.71
    ar_capsnet: 9.6
    deepcaps: 13.4
    "inverted_resnet:{iterations: 1}": 1.83
    "inverted_resnet:{iterations: 2}": 1.83
    mixcaps_resnet: 1.81
    resnet34: 21.3
mixcaps-4:
  study: compare
  data: cifar100
  rows:
    "capsnet:{decoder: null, bias: false, iterations: 1}": 31.59
    "em_capsnet:{backbone: simple, iterations: 2}": 0.50
    "inverted_simple:{iterations: 4}": 1.46
    mixcaps_simple: 1.07
    "mixcaps_hybrid:{paths: matrix}": 0.69
mixcaps-5:
  study: compare
  data: cifar100
  rows:
    "capsnet:{backbone: wide_resnet, decoder: null, bias: false}": 36.04
    "em_capsnet:{backbone: resnet}": 1.76
    deepcaps: 72.4
    "inverted_resnet:{iterations: 1}": 2.8
    "inverted_resnet:{iterations: 2}": 2.8
    mixcaps_resnet: 2.41
    resnet34: 21.3
mixcaps-6:  # It prints no sizes. Its second row has the memory of Table V's MixCaps, so its backbone is the ResNet.
  study: memory
  rows:
    "mixcaps_hybrid:{backbone: resnet, width: 128}": null
    mixcaps_resnet: null
