"""The built-in update rules."""

import lazy_loader

from momentumscan.methods import agd, gd, heavy_ball, ista, katyusha, momentum, nesterov, saga, svrg, triple_momentum
from momentumscan.methods.method import Guarantee, Method

BUILT_IN: dict[str, Method] = {
    method.name: method
    for method in (
        gd.gd,
        heavy_ball.heavy_ball,
        nesterov.nesterov,
        momentum.momentum,
        triple_momentum.triple_momentum,
        agd.agd,
        agd.fista,
        ista.ista,
        svrg.svrg,
        saga.saga,
        katyusha.katyusha,
    )
}

__getattr__, *_ = lazy_loader.attach(__name__, ["theory"])  # lazily, since it imports BUILT_IN
__all__ = ["BUILT_IN", "Guarantee", "Method"]
