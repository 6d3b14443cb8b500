package fabric

// BCube has n^levels servers. Each has a link to one switch of each level, which it
// shares with those whose addresses, in base n, differ only in that digit.
//
// Servers relay. Each is therefore a small switch, with its host on a link of no length.
func BCube(n, levels int, link Link) Topology {
	return func(b *builder) {
		count := 1
		for range levels {
			count *= n
		}
		servers := make([]*node, count)
		for i := range servers {
			servers[i] = b.addSwitch(i * n / count)
			b.addHost(servers[i], Link{Rate: link.Rate})
		}
		for digit := 1; digit < count; digit *= n {
			level := make([]*node, count/n)
			for i := range level {
				level[i] = b.addSwitch(i * n / len(level))
			}
			for i, server := range servers {
				b.join(server, level[i/(digit*n)*digit+i%digit], link)
			}
		}
	}
}
