format: 5                     # file format version, used to migrate defaults

# Input files. Paths are absolute, or relative to this directory.
scan:
  images: null                # image directory; null uses scikit-image's samples
  corrections: null           # directory of corrected masks, in addition to corrections/
  masks: null                 # ground-truth masks, used only for scoring
  test_images: null           # test images for the networks
  test_masks: null            # ground-truth masks of test_images
  mask_background: null       # background of ambiguous corrections and ground truth: white, 1, "#rrggbb"...
  maps: {}                    # extra sources, as {name: map directory}

# Image decoding and resizing.
ingest:
  canvas: 352                 # size in pixels of the square that each image is resized to

# The handcrafted saliency detectors.
detect:
  methods: ["mc", "hs", "dsr", "rbd"]  # source detectors

# Features of the frozen backbone, computed once.
embed:
  backbone: "vit_small_patch14_reg4_dinov2.lvd142m"  # a timm vision transformer; null for none
  weights: null               # path of local backbone weights; null downloads them
  size: 308                   # input size in pixels, a multiple of the patch size
  blocks: [8, 12]             # 1-based indices of the blocks whose features are kept

# Per-source refinement. The keys after `mva` apply only to moving-average (MVA) rounds.
refine:
  attention: true             # add the frozen backbone's attention as a source
  head_start: true            # use the pretrained network, as a source and more
  pretrained_weights: null    # model.safetensors of a BCNet to use in its place; null uses the bundled one
  sample: 150                 # maximum number of images to fit the dataset heads on
  grid: 176                   # size in pixels of the refined maps and the labels
  least_variety: 0.45         # minimum feature variance; an image below it has no object
  seed: 0                     # random seed for sampling, initialization and shuffling
  mva: false                  # train a network per source, and average its predictions
  backbone: null              # a timm ResNet to fine-tune, which implies mva; null uses the frozen features
  weights: null               # path of local backbone weights; null downloads them
  size: 432                   # ResNet input size in pixels
  levels: 4                   # ResNet levels to keep; 3 suits a size under 200
  thresholds: {"attention": 0.5}  # round 1 threshold per source; the default is 1.5 times the map's mean
  learning_rates: [1e-06, 2e-06, 5e-06]  # one learning rate per round
  epochs: 25                  # epochs per round
  batch: 20                   # batch size
  momentum: 0.7               # fraction of the moving average (MVA) retained per epoch
  beta_squared: 1.0           # F-measure loss beta^2; higher favors recall
  snap: true                  # snap each round's MVA to image edges

# Rejection of low-confidence labels.
weed:
  mu: 0.4                     # minimum fraction of the salient area that a majority of sources must mark
  least_confidence: 0.72      # minimum estimated IoU of a label
  binarise: true              # threshold the maps at 0.5 before measuring agreement

# Fusion of the sources into one label per image.
fuse:
  route: "dynamic"            # fusion method: dynamic, union or criterion
  theta: 0.625                # the criterion route uses the union if f1 < theta * f3
  iterations: 3               # dynamic fusion iterations; 0 gives the unweighted mean
  beta_squared: 3.0           # beta^2 of the similarity in dynamic fusion
  snap: true                  # snap the label's boundary to image edges

# Mask export at each image's original size.
export:
  snap: true                  # snap to image edges while upsampling
  second_look: true           # refine a small object from a crop; requires refine.head_start
  fine: false                 # refine boundaries with SAM 2.1, which was trained on human annotations
  weights: null               # path of local SAM weights; null downloads them
  binary: false               # write binary (0 or 255) masks instead of soft masks
  cutouts: false              # also write the kept objects as RGBA, in outputs/formats/cutouts
  crop: false                 # crop each cut-out to its object's bounding box
  margin: 0.0                 # crop with this margin, as a fraction of the object's longer dimension
  background: null            # cut-out background color: a name, or "#rrggbb" in quotes
  coco: false                 # also write the kept objects to outputs/formats/coco.json
  yolo: false                 # also write a YOLO dataset to outputs/formats/yolo
  classes: false              # use image subdirectory names as COCO and YOLO classes

# Network training on the kept labels.
train:

  # BCNet, the capsule network.
  bcnet:
    epochs: 5                 # number of epochs; the final weights are saved
    least_steps: 300          # minimum training steps; a small dataset is repeated to reach it
    batch: 8                  # total batch size over all devices
    learning_rate: 0.002      # initial learning rate
    backbone_rate: 1.0        # learning rate multiplier for pretrained weights
    optimiser: "adam"         # adam, or sgd with momentum and weight decay
    decay: "step"             # learning rate decay: per step, per epoch, or late (tenfold at 80% of training)
    seed: 0                   # random seed for initialization and shuffling
    augment: true             # use geometric and color jitter, or feature dropout
    held_out: 0.1             # fraction of labels held out for validation, at most 100 labels
    snap: true                # snap predictions to image edges
    backbone: null            # a timm ResNet to fine-tune; null uses the frozen features
    weights: null             # path of local backbone weights; null downloads them
    size: 352                 # ResNet input size in pixels
    levels: 4                 # ResNet levels to keep; 3 suits a size under 200
    streams: 4                # number of capsule streams; 1 is CapsNet, 0 disables capsules
    two_types: false          # route directly to a salient and a background capsule
    confidence: "sigmoid"     # confidence function: sigmoid, linear or none
    dropout: 0.4              # dropout rate of the frozen features
    decoder_steps: 0          # steps that train the decoder; 0 keeps its pretrained or initial weights
    fusion: true              # false trains on every refined map, without label rejection or fusion
    beta_squared: 0.3         # F-measure loss beta^2
    cross_entropy: 0.2        # cross-entropy loss weight

  # RMMDF, the network with parallel ResNet and VGG subnetworks.
  rmmdf:
    epochs: 3                 # number of epochs; the final weights are saved
    least_steps: 150          # minimum training steps; a small dataset is repeated to reach it
    batch: 4                  # total batch size over all devices
    learning_rate: 0.003      # initial learning rate
    backbone_rate: 0.1        # learning rate multiplier for pretrained weights
    optimiser: "adam"         # adam, or sgd with momentum and weight decay
    decay: "step"             # learning rate decay: per step, per epoch, or late (tenfold at 80% of training)
    seed: 0                   # random seed for initialization and shuffling
    augment: true             # use geometric and color jitter, or feature dropout
    held_out: 0.1             # fraction of labels held out for validation, at most 100 labels
    snap: true                # snap predictions to image edges
    resnet: "resnet50.a1_in1k"  # the timm ResNet
    resnet_weights: null      # path of local backbone weights; null downloads them
    vgg: "vgg16.tv_in1k"      # the timm VGG
    vgg_weights: null         # path of local backbone weights; null downloads them
    light_vgg: true           # freeze the VGG and reduce its channels to `width`
    light_resnet: true        # freeze the ResNet's first blocks and reduce its channels
    size: 224                 # input size in pixels, a multiple of 32
    halve: true               # run the VGG and predict the map at half of `size`
    width: 16                 # channels in the decoder and the fusion module
    stages: 3                 # number of recursive stages
    variant: "C5"             # C1 ResNet only, C2 VGG only, C3 no aggregation, C4 no detail refinement, C5 all
    f_measure: 1.0            # F-measure loss weight, relative to cross-entropy
