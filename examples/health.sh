#!/bin/sh
# A health technology assessment from the command line: should the new treatment be funded?
#
# The draws are SAVI's hypothetical model, by Strong, Breeze, Thomas, Brennan and Stevens (BSD-3;
# see data/README.md). It calls its two treatments costs1 and costs2, and the second is the dearer.
# The willingness to pay and the radius are invented.
set -eu
data="$(dirname "$0")/data"

assess() {
    knightian solve --costs "$data/savi_cost.csv" --effects "$data/savi_effect.csv" \
        --parameters "$data/savi_params.csv" --wtp 10000 --relative-to costs1 "$@"
}

echo "== At full trust, with the least doubt that would change the decision, and the nearest reversal"
assess

echo
echo "== If the draws' weights may be off by a KL divergence of 0.05"
assess --radius1 0.05 --report health.html

# The first "action" in the JSON is the robust one.
decision=$(assess --radius1 0.05 --json | grep -o '"action": *"[^"]*"' | sed -n 1p | cut -d '"' -f 4)
echo
echo "Decision: fund $decision. Open health.html to see how that moves with the doubt."
