# In the form of ../classification/recipes.yaml.

shared:
  - &default
    epochs: 50
    max_side: 256
    batch_size: 8
    optimizer: muon_adam
    learning_rate: 0.005
    weight_decay: 0.0
    muon_learning_rate: 0.01
    muon_weight_decay: 0.1
    warmup: 0.05
    loss: ciou
    mosaic: true
    zoom: 0.25
    colour: 0.3
    settle: 0.2
    average: 0.999
  # The released defaults. Their loss is summed over the batch of 64, which the rate and the weight decay take in.
  - &paper
    epochs: 300
    max_side: 640
    batch_size: 64
    optimizer: sgd
    learning_rate: 0.64
    weight_decay: 7.8125e-6
    momentum: 0.937
    schedule: cosine
    warmup: 0.01
    decay: 0.2
    loss: ciou
    mosaic: true
    shift: 64
    zoom: 0.5
    colour: 1.0
    flip: true
    average: 0.9999

others: {default: *default}
unregistered: {default: *default}

pt_yolo: &yolo
  default: {<<: *default, backbone_rate: 0.2, options: {width: 0.5, prior: true}}
  paper: *paper
yolo: *yolo
