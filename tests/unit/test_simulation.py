"""A short run of the simulation. tools/simulate makes the long one."""

import collections

import pytest

from tests.proof import simulation


@pytest.mark.parametrize("seed", [1, 2])
def test_random_histories_break_no_rule_and_come_to_rest(seed):
    counts = collections.Counter()

    for failure in simulation.simulate(3000, seed, counts, share=0):
        pytest.fail(simulation.explain(*failure), pytrace=False)

    for verb in ("attach", "detach", "connect", "swap", "refresh", "recover"):
        assert counts[f"{verb} done"] > 0
    assert counts["faults"] > 300
    for name in ("hangs", "cancels", "abandoned calls"):
        assert counts[name] > 20, name


def test_random_histories_do_no_harm_on_shared_hosts():
    counts = collections.Counter()
    wanted = {
        "commands pasted",
        "flows in which Nova died",
        "stores restored",
        "refresh done",
        "finding guest-outlived-instance",
        "finding orphan-device",
        "finding unfinished-swap",
        "finding unmapped-attachment",
        "finding volume-stuck",
    }

    # Any change to the code changes when the rare ones come.
    for operations in range(1000, 4001, 250):
        for failure in simulation.simulate(operations, 3, counts, share=1):
            pytest.fail(simulation.explain(*failure), pytrace=False)
        if not (missing := {name for name in wanted if not counts[name]}):
            break

    assert not missing


@pytest.mark.parametrize("seed", [7, simulation.SHARED + 7])
def test_a_history_replays_exactly_from_what_is_printed(seed):
    told = simulation.tell(seed, simulation.history(seed))

    code = told.rpartition("--replay ")[2].strip("'")

    assert simulation.tell(*simulation.parse(code)) == told


HISTORIES = {
    "a neighbour's attachment whose reply was lost": "40000018 "
    "attach,0,4,0,False,183800 recover,0,4,0,False,503022 "
    "trouble_guest,0,3,0,False,1041377 detach,0,3,0,False,27851 "
    "attach,2,4,0.1,False,590245",
    "a pending extend whose attachment is lost": "40000678 "
    "attach,0,1,0,False,741669 evacuate,1,1,0,False,591405 "
    "outsider,0,0,0,False,503090 extend,0,0,0,False,262439",
    "a reboot after a swap that released the old volume": "45000047 "
    "attach,1,2,0,False,262547 nova_swap,1,2,0,False,515681 "
    "reboot_host,1,2,0,False,233065 detach,1,2,0,False,146916",
    "a restored refresh that has ended since": "15000017 "
    "bystander,0,3,0,False,455321 attach,2,0,0,False,299085 "
    "attach,1,3,0,False,383163 attach,1,0,0,False,986196 "
    "attach,0,3,0,False,771095 refresh,0,1,0.05,False,749130 "
    "back_up_store,2,1,0,False,366479 reboot_host,2,3,0,False,814860 "
    "stale_row,2,3,0,False,21237 recover,1,0,0,False,993914 "
    "restore_store,0,4,0,False,666668",
    "a restored refresh of Nova's, after a reboot": "35000060 "
    "attach,0,2,0,False,19358 refresh,0,2,0,False,924823 "
    "bystander,1,2,0,False,779896 bystander,1,1,0,False,259121 "
    "attach,1,0,0,False,992149 attach,1,0,0,False,275794 "
    "attach,1,4,0,False,811350 refresh,1,0,0.15,False,228088 "
    "bystander,1,1,0,False,680433 back_up_store,0,4,0,False,1042301 "
    "paste,0,4,0,False,367327 restore_store,1,2,0,False,688347 "
    "reboot_host,1,4,0,False,750900",
    "a restored attach from before its create": "65000139 "
    "attach,1,4,0,False,481819 attach,0,4,0.05,False,809873 "
    "back_up_store,0,2,0,False,145801 repair,1,2,0,False,174443 "
    "restore_store,2,4,0,False,265356 detach,0,2,0,False,375999",
    "a stopped guest's path that leads to Zun's device": "85000085 "
    "bystander,1,4,0,False,928527 attach,1,1,0,False,140656 "
    "stale_row,1,4,0,False,911186 refresh,1,4,0.15,False,413559 "
    "reboot_host,0,3,0,False,304549 refresh,1,2,0,False,260117 "
    "bystander,0,4,0,False,539705",
    "a restored refresh from before its reservation": "135000028 "
    "attach,0,0,0,False,964504 refresh,0,0,0.15,False,379501 "
    "back_up_store,0,2,0,False,620083 recover,0,1,0,False,11859 "
    "restore_store,1,3,0,False,25801 detach,0,0,0,False,107240",
    "a restored release that names no attachment": "145000073 "
    "attach,0,4,0,False,515287 detach,0,4,0.1,False,58979 "
    "attach,0,4,0,False,47491 restore_store,0,3,0,False,902178",
    "a store that hangs after a crash": "140000016 "
    "detach,0,4,0.15,False,1002182",
    "a restored attach whose disk is only live": "125001004 "
    "attach,0,1,0.15,False,180403 back_up_store,0,2,0,False,123304 "
    "paste,0,3,0,False,362707 half_a_disk,0,4,0,False,847213 "
    "restore_store,0,0,0,False,633940",
    "a restored path that leads to another volume": "125001094 "
    "attach,0,0,0,False,844777 attach,0,0,0,False,568424 "
    "attach,2,0,0,False,560133 attach,2,0,0,False,457984 "
    "attach,0,4,0,False,676891 reboot_host,2,0,0,False,67965 "
    "stale_attachment,0,3,0,False,85665 paste,2,4,0,False,120635 "
    "detach,0,2,0,False,167956 start,0,3,0,False,14411 "
    "tune,0,1,0,False,842478 nova_swap,2,4,0,False,960323 "
    "half_a_disk,0,4,0,False,269165 attach,0,4,0,False,686960 "
    "restore_store,2,1,0,False,47180 stale_row,0,1,0.05,False,672006 "
    "half_a_disk,0,2,0,False,926223",
    "a shareable disk beside Zun's, while Cinder fails": "185001648 "
    "bystander,0,4,0,False,798432 attach,2,2,0,False,425992 "
    "nova_migrate,2,3,0,False,130204 bystander,2,0,0,False,810653 "
    "detach,2,2,1,False,131684",
    "a release that Nova's swap has overtaken": "185001678 "
    "attach,2,2,0,False,569823 stale_row,2,0,0.15,False,323983 "
    "detach,2,0,0.1,False,473778 nova_swap,2,2,0,False,227808",
    "a first write that dies with its process": "20001014 "
    "attach,1,3,0,False,528081 attach,1,3,0,False,1023002 "
    "shelve,1,4,0.05,False,495386",
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_rare_history(name):
    _, failure = simulation.play(*simulation.parse(HISTORIES[name]))

    assert failure is None
