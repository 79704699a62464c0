# Each model has a short `default` recipe and the `paper`'s. The keys are settings, and those that are
# left out have their defaults. `for_data` changes some of them for one named data set, and `for_named_data` for all.
# A registered model that is not listed gets those of `others`, and the user's own network those of `unregistered`.

shared:
  - &default
    epochs: 30
    batch_size: 128
    optimizer: muon
    learning_rate: 0.2
    weight_decay: 5.0e-4
    loss: cross_entropy
    label_smoothing: 0.1
    shift: 2
  - &paper
    <<: *default
    optimizer: sgd
    learning_rate: 0.1
    weight_decay: 1.0e-4
    schedule: steps
    label_smoothing: 0.0
    shift: 4
    flip: true
    for_named_data: &whole_training_set {holdout: 0.0}
  - &resnet {<<: *paper, epochs: 160}
  - &wrn {<<: *paper, epochs: 200, milestones: [0.3, 0.6, 0.8], decay: 0.2, weight_decay: 5.0e-4}
  - &resnet_forms {cifar100: {options: {head: strided}}}
  - &densenet_forms {cifar100: {options: {growth: 4, dim: 6, pooling: mean}}}
  - &routed
    <<: *default
    batch_size: 64
    optimizer: muon_adam
    learning_rate: 0.005
    weight_decay: 0.0
    muon_weight_decay: 0.1
    settle: 0.2
  # Augmentation only slows a run of a few epochs.
  - &brief {epochs: 1, shift: 0, flip: false}
  - &inverted_paper {<<: *paper, epochs: 350, milestones: [0.428571, 0.714286], weight_decay: 5.0e-4}
  - &mixcaps_paper {<<: *inverted_paper, batch_size: 16, learning_rate: 0.01, loss: binary_cross_entropy}
  - &adam_paper {<<: *default, optimizer: adam, schedule: exponential, weight_decay: 0.0, label_smoothing: 0.0, for_named_data: *whole_training_set}

others: {default: *default}
# Adam, since such a network may have no norms, on which the rates above rely.
unregistered: {default: {epochs: 10, batch_size: 64, optimizer: adam, learning_rate: 0.002, shift: 2, settle: 0.2}}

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

pt_fastnet: &fastnet
  default: &fast
    <<: *default
    epochs: 20
    batch_size: 256
    optimizer: muon_adam
    precondition_first: true
    learning_rate: 0.01
    weight_decay: 0.0
    momentum: 0.8
    muon_learning_rate: 0.025
    muon_weight_decay: 0.1
    label_smoothing: 0.2
    reflect: true
  # No paper has this network.
  paper: *fast
fastnet: *fastnet

pt_capsnet:
  default:
    <<: *default
    epochs: 12
    for_data:
      cifar10:
        options: {stem_channels: 16, widths: [[16, 4], [16, 8], [24, 8], [16, 8]], class_dim: 4}
        epochs: 40
        batch_size: 64
        optimizer: soap
        learning_rate: 0.006
        momentum: 0.95
        weight_decay: 0.05
        shift: 3
        settle: 0.05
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

resnet34:
  default:
    <<: *default
    for_data: {fashion-mnist: {epochs: 1, shift: 0, learning_rate: 0.1, muon_learning_rate: 0.007}}
  # MixCaps trains it as it does its own networks.
  paper: {<<: *mixcaps_paper, loss: cross_entropy}

mixcaps_simple:
  default:
    <<: *routed
    epochs: 8
    for_data:
      cifar10:
        epochs: 35
        optimizer: soap
        precondition_first: true
        momentum: 0.95
        weight_decay: 0.05
        shift: 3
        settle: 0.05
      cifar100: &narrow_36 {options: {dim: 36, width: 128}}
      fashion-mnist: {<<: *brief, epochs: 4}
  paper: {<<: *mixcaps_paper, for_data: {cifar100: *narrow_36}}
mixcaps_resnet:
  default:
    <<: *routed
    for_data:
      cifar100: &dim_36 {options: {dim: 36}}
      fashion-mnist: *brief
  paper: {<<: *mixcaps_paper, for_data: {cifar100: *dim_36}}
mixcaps_hybrid:
  default: {<<: *routed, epochs: 8, for_data: {cifar100: *dim_36, fashion-mnist: {<<: *brief, epochs: 2}}}
  paper: {<<: *mixcaps_paper, for_data: {cifar100: *dim_36}}

inverted_simple:
  default:
    <<: *routed
    epochs: 8
    for_data:
      cifar100: &inverted_simple_100 {options: {dim: 36, hidden_capsules: 20, width: 128}}
      fashion-mnist: {<<: *brief, epochs: 2}
  paper: {<<: *inverted_paper, for_data: {cifar100: *inverted_simple_100}}
inverted_resnet:
  default:
    <<: *routed
    for_data:
      cifar100: &inverted_resnet_100 {options: {dim: 36, hidden_capsules: 20}}
      fashion-mnist: *brief
  paper: {<<: *inverted_paper, for_data: {cifar100: *inverted_resnet_100}}

capsnet:
  default:
    <<: *routed
    epochs: 8
    batch_size: 128
    learning_rate: 0.01
    muon_learning_rate: 0.03
    loss: margin
    for_data: {fashion-mnist: {<<: *brief, epochs: 2}}
  # 300,000 steps on MNIST and 600,000 on CIFAR-10, with x0.96 every 2,000 down to 1e-6.
  paper:
    <<: *adam_paper
    epochs: 712
    learning_rate: 0.001
    decay: 0.0022
    loss: margin
    shift: 2
    options: {decoder: linear, bias: true}
    for_data:
      cifar10: {epochs: 1709, decay: 0.001, shift: 4, options: {padded: true, capsules: 64, leaky: true, bias: true}}

em_capsnet:
  # The paper's small form, which learns slowly on its own one convolution, on a narrow ResNet.
  default:
    <<: *routed
    epochs: 8
    learning_rate: 0.015
    options:
      backbone: resnet
      width: 32
      capsules: [8, 16, 16]
      iterations: 2
      inverse_temperature: 0.03
      min_variance: 0.05
    for_data: {fashion-mnist: {<<: *brief, epochs: 2}}
  # The paper states no length. This is about 600,000 steps, over which its margin grows, with x0.96 every 20,000.
  paper:
    <<: *adam_paper
    epochs: 800
    batch_size: 64
    learning_rate: 0.003
    decay: 0.294
    weight_decay: 2.0e-7
    loss: spread
    shift: 4

sr_capsnet:
  default: {<<: *routed, for_data: {fashion-mnist: *brief}}
  paper: {<<: *inverted_paper, batch_size: 64, weight_decay: 1.0e-4}

# The default recipes of the next four are reduced networks, since the papers' take hours on a CPU.
deepcaps:
  default:
    <<: *routed
    epochs: 8
    loss: margin
    options: {side: 32, width: 32, widths: [[8, 4], [8, 8], [8, 8], [8, 8]], class_dim: 16}
    for_data: {mnist: &digits {epochs: 1, shift: 0}}
  # Two phases of 100 epochs, in each of which the paper halves the rate every 10. Here it falls once, over both.
  paper:
    <<: *adam_paper
    epochs: 200
    batch_size: 256
    learning_rate: 0.001
    decay: 0.001
    loss: two_phase_margin
    reconstruction: 0.4
    shift: 3
    zoom: 0.1
    options: {decoder: own}
    for_data: {mnist: &side_28 {options: {decoder: own, side: 28}}, fashion-mnist: *side_28}

ar_capsnet:
  default:
    <<: *routed
    epochs: 8
    loss: margin
    options: {width: 32, dim: 16, depth: 1, dropout: 0.1}
    for_data: {mnist: *digits}
  # The paper also divides the rate by 1 + step / 10,000, which is left out.
  paper:
    <<: *adam_paper
    epochs: 200
    batch_size: 100
    optimizer: rmsprop
    learning_rate: 0.001
    schedule: steps
    milestones: [0.25]
    decay: 0.5
    loss: margin
    reconstruction: 0.3
    shift: 0
    flip: false
    options: {decoder: own}
    for_data: {mnist: {epochs: 20, milestones: [], options: {decoder: own, depth: 1}}}

sovnet:
  default:
    <<: *routed
    epochs: 8
    loss: margin
    options: {side: 27, width: 4, capsules: 2, dim: 8, primary_depth: 1, windows: [[3, 2, 0], [3, 1, 0]]}
    for_data: {mnist: {<<: *digits, epochs: 2}}
  # Two phases of 75 epochs, as for deepcaps.
  paper:
    <<: *adam_paper
    epochs: 150
    learning_rate: 0.001
    decay: 0.0001
    loss: two_phase_margin
    reconstruction: 0.0005
    shift: 0
    options: {decoder: own}

gcaps:
  default:
    <<: *routed
    epochs: 8
    learning_rate: 0.01
    muon_learning_rate: 0.02
    options: {widths: [8, 8, 16, 32]}
    for_data: {mnist: *digits}
  # Its rates of 1e-3, 5e-4, 1e-4 and 5e-5, as equal steps. The pixel error is 0.01 times a sum over 784 pixels.
  paper:
    <<: *adam_paper
    epochs: 45
    batch_size: 32
    learning_rate: 0.001
    schedule: steps
    milestones: [0.444444, 0.666667, 0.888889]
    decay: 0.368
    loss: spread_cross_entropy
    reconstruction: 7.84
    shift: 0
    rotate: 180.0
    options: {decoder: own}

efficient_capsnet:
  default: {<<: *routed, epochs: 8, loss: margin, for_data: {mnist: *digits}}
  # The paper's x0.97 an epoch, down to a tenth, as steps. Turns and zooms stand in for its own augmentation.
  paper:
    <<: *adam_paper
    epochs: 150
    batch_size: 16
    learning_rate: 0.0005
    schedule: steps
    milestones: [0.05, 0.15, 0.25, 0.35, 0.45]
    decay: 0.631
    loss: margin
    rotate: 15.0
    zoom: 0.12
    options: {decoder: own}

capsule_head:
  default: &head
    <<: *routed
    epochs: 6
    max_side: 224
    batch_size: 32
    optimizer: adam
    learning_rate: 0.003
    backbone_rate: 0.1
    warmup: 0.1
    shift: 8
    zoom: 0.15
  # No paper has this network.
  paper: *head
