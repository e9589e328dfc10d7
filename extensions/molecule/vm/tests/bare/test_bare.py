"""Before the first deploy."""

import re

CACHES = "/var/cache/cpuserve"
PROGRAM = "/opt/cpuserve/true"


def test_the_guest_is_what_the_other_tests_need(guest):
    assert guest.run("getenforce") == "Enforcing"
    assert guest.run("stat --file-system --format=%T /sys/fs/cgroup") == "cgroup2fs"
    assert guest.run("cat /sys/devices/system/node/online") == "0-1"
    assert guest.open_ports() == set()
    assert not guest.shell.file("/bin/kill").exists


def test_noexec_and_fapolicyd_are_refused_and_the_remedies_work(guest):
    def may_run(program):
        return guest.shell.run(f"cp -n /bin/true {program} && runuser -u nobody -- {program}").succeeded

    guest.run(
        "mount --bind -o noexec /var/cache /var/cache && echo '/var/cache /var/cache none bind,noexec' >>/etc/fstab"
    )
    # Emulated, fapolicyd takes too long to hash every package's files, so its rule denies by place and not by trust.
    rules = "deny perm=execute all : dir=/opt/\nallow perm=any all : all\n"
    guest.run("sed -i 's/^trust.*/trust = file/' /etc/fapolicyd/fapolicyd.conf && mkdir -p /etc/fapolicyd/rules.d")
    guest.run("printf %s > /etc/fapolicyd/rules.d/90-site.rules && systemctl start fapolicyd", rules)
    output = guest.fail("mounted noexec.*fapolicyd would block", "deploy").output
    assert guest.shell.run("ls -d /etc/cpuserve /opt/cpuserve").stdout == ""
    guest.run(f"mkdir /opt/cpuserve {CACHES}")
    assert not may_run(PROGRAM)
    assert not may_run(f"{CACHES}/true")

    mount = re.search(r"`(\S+ \S+ none [^`]+)`", output)[1]
    allowed = "\n".join(dict.fromkeys(re.findall(r"`(allow [^`]+)`", output)))
    guest.run("echo %s > /etc/fapolicyd/rules.d/25-cpuserve.rules && systemctl restart fapolicyd", allowed)
    assert may_run(PROGRAM)
    guest.run("echo %s >> /etc/fstab && mount %s", mount, CACHES)
    assert may_run(f"{CACHES}/true")
    guest.run(f"systemctl stop fapolicyd && rm -r /opt/cpuserve {CACHES}/true")


def test_check_mode_shows_the_policy_and_the_ports_and_changes_nothing(guest):
    guest.run("touch /run/before")
    output = guest.play("deploy", "--check", "--diff").output
    for words in ("nnp_transition", "override_rc", f"open: firewalld public {guest.port}/tcp permanent"):
        assert words in output
    written = guest.run("find /etc /opt /usr/local /var/lib /var/cache -type f -newer /run/before").split()
    # Even listing SELinux's modules touches the store's lock.
    assert [path for path in written if not re.search(r"^/var/lib/systemd/|\.LOCK$", path)] == []
    assert guest.open_ports() == set()
