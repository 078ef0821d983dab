from tests.anchors.witness_contract import WitnessContract


class TestStandIn(WitnessContract):
    pass
