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
