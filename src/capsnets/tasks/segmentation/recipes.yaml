# In the form of ../classification/recipes.yaml.

shared:
  - &default
    epochs: 4
    max_side: 128
    batch_size: 16
    optimizer: muon_adam
    learning_rate: 0.004
    weight_decay: 0.0
    muon_learning_rate: 0.01
    muon_weight_decay: 0.1
    warmup: 0.05
    loss: cross_entropy_dice
    shift: 4
    zoom: 0.1
  # The released defaults. Their loss is divided by the batch of 4 once more, which these two numbers take in.
  - &paper
    epochs: 50
    max_side: 513
    batch_size: 4
    optimizer: sgd
    learning_rate: 0.0175
    weight_decay: 2.0e-3
    schedule: polynomial
    loss: cross_entropy
    zoom: 0.5
    flip: true

others: {default: *default}
unregistered: {default: {<<: *default, epochs: 10, optimizer: adam, learning_rate: 0.002}}

pt_unet: &unet
  default: {<<: *default, options: {width: 0.25}}
  paper: {<<: *paper, max_side: 256}
unet: *unet

pt_deeplabv3plus: &deeplab
  default: {<<: *default, backbone_rate: 0.5, settle: 0.25, options: {width: 0.5, multi_grid: false}}
  paper: {<<: *paper, backbone_rate: 0.1}
deeplabv3plus: *deeplab
