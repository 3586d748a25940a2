"""Every rule's entry point: run_job.py RESULTS RECEIPT THREADS"""

import os
import signal
import sys

from probeworks.workflow.entry import main

signal.signal(signal.SIGINT, signal.SIG_DFL)  # any kill is safe, so Ctrl-C needs no traceback
status = main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
sys.stdout.flush()
os._exit(status)  # everything is on disk, and tearing torch down takes a second
