model: pt_small
data: stripes
label_column: null
weights: null
recipe: default
options:
  channels: [8]
  widths:
  - [4, 4]
  class_dim: 4
  activation: swish
  logits: generated
  tune_first: false
image_size: null
epochs: 4
batch_size: 16
optimizer: muon
learning_rate: 0.25
weight_decay: 0.0005
momentum: 0.9
muon_learning_rate: 0.02
muon_weight_decay: 0.25
schedule: cycle
warmup: 0.05
milestones: [0.5, 0.75]
decay: 0.1
loss: cross_entropy
label_smoothing: 0.1
class_weights: null
reconstruction: 0.392
shift: 1
rotate: 0.0
zoom: 0.0
settle: 0.4
flip: null
holdout: 0.1
seed: 0
device: auto
devices: null
precision: auto
gpu_kernels: false
cache_gib: 2.0
workers: null
