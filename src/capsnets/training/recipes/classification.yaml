# Each model has a short `default` recipe and the `paper`'s. The keys are those of TrainConfig;
# `for_data` changes some of them for a named data set.

shared:
  - &default
    epochs: 30
    batch_size: 128
    optimizer: muon
    learning_rate: 0.2
    weight_decay: 5.0e-4
    momentum: 0.9
    muon_learning_rate: 0.01
    muon_weight_decay: 0.3
    schedule: cycle
    warmup: 0.05
    milestones: [0.5, 0.75]
    decay: 0.1
    label_smoothing: 0.1
    shift: 2
    rotate: 0.0
    zoom: 0.0
    settle: 0.0
  - &paper
    <<: *default
    optimizer: sgd
    learning_rate: 0.1
    weight_decay: 1.0e-4
    schedule: steps
    label_smoothing: 0.0
    shift: 4
    flip: true
  - &resnet {<<: *paper, epochs: 160}
  - &wrn {<<: *paper, epochs: 200, milestones: [0.3, 0.6, 0.8], decay: 0.2, weight_decay: 5.0e-4}
  - &resnet_forms {cifar100: {options: {head: strided}}}
  - &densenet_forms {cifar100: {options: {growth: 4, dim: 6, pooling: mean}}}

pt_small:
  default:
    <<: *default
    epochs: 9
    batch_size: 256
    learning_rate: 0.25
    muon_learning_rate: 0.02
    muon_weight_decay: 0.25
    shift: 1
    settle: 0.4
    for_data:
      mnist: &characters {rotate: 10.0, zoom: 0.1, settle: 0.0}
      kmnist: *characters
      fashion-mnist-sample: {epochs: 5, batch_size: 128, learning_rate: 0.2, muon_learning_rate: 0.01, shift: 0}
  # The paper states no momentum or weight decay for this network; these are its ResNet's.
  paper: {<<: *paper, epochs: 100, milestones: [0.5]}

pt_capsnet:
  default: {<<: *default, epochs: 12}
  # The paper gives no recipe for this network; this is its ResNet's.
  paper: *resnet

pt_resnet110:
  default: {<<: *default, for_data: *resnet_forms}
  paper: {<<: *resnet, for_data: *resnet_forms}
resnet110: {default: *default, paper: *resnet}

pt_wrn28: {default: *default, paper: *wrn}
wrn28: {default: *default, paper: *wrn}

pt_densenet100:
  default: {<<: *default, for_data: *densenet_forms}
  paper:
    <<: *paper
    epochs: 375
    batch_size: 64
    learning_rate: 0.07
    milestones: [0.4, 0.6, 0.8]
    decay: 0.2
    for_data: *densenet_forms
densenet100:
  default: *default
  paper: {<<: *paper, epochs: 300, batch_size: 64}
