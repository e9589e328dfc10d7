"""Gives a host with no route out something to upgrade: its own installed packages, packed again as a later version."""

# The files and the maintainer scripts are Debian's, so the upgrade restarts and replaces what a real one does.
REPACK = r"""
mkdir -p /srv/updates && cd /srv/updates && : > Packages
for name; do
    tree=$(mktemp -d) && chmod 755 "$tree" && mkdir "$tree/DEBIAN"
    dpkg --listfiles "$name" | while read -r path; do
        if test -d "$path"; then mkdir -p "$tree$path"; elif test -e "$path"; then cp -a "$path" "$tree$path"; fi
    done
    for part in $(dpkg-query --control-list "$name"); do
        cp -a "$(dpkg-query --control-path "$name" "$part")" "$tree/DEBIAN/$part"
    done
    dpkg --status "$name" | sed '/^Status:/d; /^Conffiles:/d; /^ \//d; /^Version:/s/$/+1/' > "$tree/DEBIAN/control"
    dpkg-deb --build -Znone "$tree" "$name.deb" > /dev/null
    { dpkg-deb --field "$name.deb"; echo "Filename: ./$name.deb"; echo "Size: $(stat -c %s "$name.deb")"
      echo "SHA256: $(sha256sum < "$name.deb" | cut -c -64)"; echo; } >> Packages
    rm -r "$tree"
done
rm -f /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] copy:/srv/updates ./' > /etc/apt/sources.list
"""


def offer(host, *packages):
    """With no package, its repository is empty."""
    host.check_output("sh -ec %s repack" + " %s" * len(packages), REPACK, *packages)


def version(host, package):
    return host.check_output("dpkg-query --show --showformat=%s %s", "${Version}", package)
