"""On PYTHONPATH, this makes a study's jobs log the FLOP of each product with the model's weights."""

import os
import sys

if "probeworks.workflow.warm" in sys.orig_argv[-1]:  # the process from which they all fork
    from probeworks.workflow.machine import prepare_process

    prepare_process(1)  # before torch is imported, as it would be
    from probeworks.model import kernels

    log, product = os.open(os.environ["FLOP_LOG"], os.O_WRONLY | os.O_APPEND), kernels._product

    def counted(inputs, weight, bias=None):
        os.write(log, b"%d\n" % (2 * inputs.numel() * weight.shape[0]))
        return product(inputs, weight, bias)

    kernels._product = counted
