//go:build linux && (amd64 || arm64) && !noibverbs

package ibverbs

import "testing"

// FuzzSysfs puts any text in the files of a port. It must get no address that cannot be one, and no
// partition key of 0.
func FuzzSysfs(f *testing.F) {
	f.Add("4: ACTIVE", "0x12", "fe80:0000:0000:0000:0002:c903:0000:0001", "0xffff", "100 Gb/sec (4X EDR)", "Global tclass=106")
	f.Add("1: DOWN", "0xffff", "0000:0000:0000:0000:0000:ffff:c000:0201", "0x8000", "", "0")
	f.Add("", "", "::ffff:0.0.0.0", "", "", "")
	f.Fuzz(func(t *testing.T, state, lid, gid, pkey, rate, class string) {
		s := sysfs{"nic/tc/1/traffic_class": class}
		port := s.port("nic", 1, state, linkInfiniBand, lid)
		s[port+"gids/0"], s[port+"pkeys/0"], s[port+"rate"] = gid, pkey, rate
		s.mount(t)
		p := readPorts("nic", 1)[0]
		p.readRate()
		if class, origin := p.readClass(); class == 0 || origin == "" || p.LID == 0xffff {
			t.Errorf("it has the class %d because %q, and the LID %d", class, origin, p.LID)
		}
		for _, gid := range p.GIDs {
			if !gid.Address.IsValid() || gid.Address.Is4In6() {
				t.Errorf("it has the GID %v", gid.Address)
			}
		}
		for _, key := range (Port{Device: "nic", Number: 1}).Partitions() {
			if key&^fullMember == 0 {
				t.Errorf("it has the key %v", key)
			}
		}
	})
}
