# Version ced0622aaa7e. An upgrade renews this file, unless you have edited it.
# `./run STAGE` is `pseudosal STAGE`. A file in `listings/code` lists the code that a stage uses.
stages:
  scan:
    desc: List the images, masks, corrections, review marks, weights and code
    cmd: ./run scan
    always_changed: true
    outs:
      - listings/images.json: {persist: true}
      - listings/masks.json: {persist: true}
      - listings/maps.json: {persist: true}
      - listings/corrections.json: {persist: true}
      - listings/review.json: {persist: true}
      - listings/test.json: {persist: true}
      - listings/weights: {persist: true}
      - listings/code: {persist: true}

  ingest:
    desc: Decode each image and resize it to a square
    cmd: ./run ingest
    params:
      - ingest
    deps:
      - listings/images.json
      - listings/code/ingest.json
    outs:
      - stores/images.zarr

  detect:
    foreach: ${detect.methods}
    do:
      desc: Run one handcrafted saliency detector
      cmd: ./run detect ${item}
      deps:
        - stores/images.zarr
        - listings/code/detect@${item}.json
      outs:
        - stores/detect/${item}.zarr

  embed:
    desc: Compute the frozen backbone's features
    cmd: ./run embed
    params:
      - embed
    deps:
      - stores/images.zarr
      - listings/weights/embed.json
      - listings/code/embed.json
    outs:
      - stores/features.zarr

  refine:
    desc: Refine each source's maps, and learn from corrections
    cmd: ./run refine
    params:
      - refine
      - detect
    deps:
      - stores/images.zarr
      - stores/features.zarr
      - stores/detect
      - listings/maps.json
      - listings/corrections.json
      - listings/weights/refine.json
      - listings/code/refine.json
    outs:
      - stores/refined.zarr

  weed:
    desc: Estimate each label's confidence, and keep or reject it
    cmd: ./run weed
    params:
      - weed
      - fuse
    deps:
      - stores/images.zarr
      - stores/refined.zarr
      - listings/review.json
      - listings/code/weed.json
    outs:
      - stores/consistency.zarr

  fuse:
    desc: Fuse the refined maps into labels
    cmd: ./run fuse
    params:
      - fuse
    deps:
      - stores/images.zarr
      - stores/refined.zarr
      - stores/consistency.zarr
      - listings/code/fuse.json
    outs:
      - stores/labels.zarr

  export:
    desc: Write the masks at each image's original size
    cmd: ./run export
    params:
      - export
      - refine.head_start
      - refine.pretrained_weights
    deps:
      - stores/images.zarr
      - stores/consistency.zarr
      - stores/labels.zarr
      - listings/corrections.json
      - listings/weights/embed.json
      - listings/weights/refine.json
      - listings/weights/export.json
      - listings/code/export.json
    outs:
      - stores/export: {persist: true}

  evaluate:
    desc: Summarize the labels, and score every step against true masks
    cmd: ./run evaluate
    params:
      - scan
    deps:
      - stores/refined.zarr
      - stores/labels.zarr
      - stores/export
      - listings/masks.json
      - listings/code/evaluate.json
    outs:
      - outputs/plots
      - outputs/metrics.json
    metrics:
      - outputs/summary.json

  report:
    desc: Write the review page
    cmd: ./run report
    deps:
      - stores/images.zarr
      - stores/refined.zarr
      - stores/consistency.zarr
      - stores/labels.zarr
      - stores/export
      - outputs/metrics.json
      - listings/review.json
      - listings/code/report.json
    outs:
      - outputs/report

  train:
    foreach: [bcnet, rmmdf]
    do:
      desc: Train one network on the kept labels
      cmd: ./run train ${item}
      params:
        - train.${item}
        - refine.head_start
        - refine.pretrained_weights
      deps:
        - stores/images.zarr
        - stores/features.zarr
        - stores/refined.zarr
        - stores/labels.zarr
        - listings/weights/${item}.json
        - listings/weights/refine.json
        - listings/corrections.json
        - listings/code/train@${item}.json
      outs:
        - outputs/models/${item}: {persist: true}

  test:
    foreach: [bcnet, rmmdf]
    do:
      desc: Score one network on the test images
      cmd: ./run test ${item}
      params:
        - scan
      deps:
        - outputs/models/${item}
        - listings/test.json
        - listings/corrections.json
        - listings/code/test@${item}.json
      outs:
        - outputs/tests/${item}.csv
        - outputs/tests/${item}.json
      metrics:
        - outputs/tests/${item}-summary.json

plots:
  - Labels, precision and recall:
      template: .pseudosal/code/templates/lines.json
      x: recall
      y: {outputs/plots/curves.csv: precision}
  - Labels, F by threshold:
      template: .pseudosal/code/templates/lines.json
      x: threshold
      y: {outputs/plots/curves.csv: f}
  - Refinement loss:
      template: .pseudosal/code/templates/lines.json
      x: epoch
      y: {outputs/plots/refine.csv: loss}
  - Training loss:
      x: epoch
      y: {outputs/models/bcnet/losses.csv: loss, outputs/models/rmmdf/losses.csv: loss}
  - Networks, precision and recall:
      x: recall
      y: {outputs/tests/bcnet.csv: precision, outputs/tests/rmmdf.csv: precision}
  - Networks, F by threshold:
      x: threshold
      y: {outputs/tests/bcnet.csv: f, outputs/tests/rmmdf.csv: f}
