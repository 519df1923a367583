"""Random pod churn under random faults, checked against docs/operating/promises.md.

`churn` keeps a pod in flight in each slot. `faults` strikes up to two at once, `trials` has the
faults that run alone, and `changes` is the operator. The seed fixes each slot's pods and the order
of the faults and changes, but not how they interleave. A run that fails leaves the node's logs
under build/soak/.

Each container's first command records its addresses, which shows a bare start. A NIC that returns
is compared with its state before the run. At the end every link must be on offer, and no pin, CDI
spec, journal row, lock or leaked descriptor may be left.
"""
