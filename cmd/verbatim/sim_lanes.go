package main

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/verbatim-rpc/verbatim/sim"
)

// withLaneSettings adds those of HPC fabrics after --routing. In the scenario load, --traffic names a pattern and no file.
func withLaneSettings(s *sim.Scenario, settings []*simSetting) []*simSetting {
	type config = sim.Config
	count := notation[int]{"N", hinted(strconv.Atoi, "a whole number"), sprint[int]}
	number := notation[float64]{"N", hinted(func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }, "a number such as 2"), sprint[float64]}
	share := notation[float64]{"share", parseShare, sprint[float64]}
	threshold := notation[float64]{"packets", parseThreshold, formatThreshold}
	among := func(flag string) string { return strings.Join(sim.Choices(flag), ", ") }
	index := func(name string) int {
		return slices.IndexFunc(settings, func(s *simSetting) bool { return s.name == name })
	}

	if s.Name == "load" {
		settings[index("traffic")] = nameFlag("traffic", among("traffic"), func(c *config) *string { return &c.Pattern })
		settings[index("load")].usage = "of its link that each host offers"
		settings[index("weights")].usage = "of the service classes, which offer equal parts of the load"
	}
	settings = slices.Insert(settings, index("traffic")+1,
		share.flag("hot-share", "of the hosts that send to a hotspot", func(c *config) *float64 { return &c.HotShare }),
		count.flag("shift", "how many hosts further on each one sends (default half of them)", func(c *config) *int { return &c.Shift }),
	)
	settings = slices.Insert(settings, index("hosts")+1,
		parted(count).flag("shape", "in place of --hosts: p:a:h of a dragonfly, q:p of a Slim Fly, or the sides of a torus or KNS", func(c *config) *[]int { return &c.Shape }),
		count.flag("dimensions", "of a torus or KNS", func(c *config) *int { return &c.Dimensions }),
	)
	return slices.Insert(settings, index("routing")+1,
		threshold.flag("threshold", "that dfar adds to other ports than dmodk's: a number, inf or learned", func(c *config) *float64 { return &c.Threshold }),
		nameFlag("queuing", among("queuing")+" (default single, or bbq if there are lanes to spare)", func(c *config) *string { return &c.Queuing }),
		count.flag("lanes", "of each link of a credit fabric (default what --routing and --queuing need)", func(c *config) *int { return &c.Lanes }),
		nameFlag("class-lanes", "of h3lq's service classes: separate or shared", func(c *config) *string { return &c.ClassLanes }),
		number.flag("speedup", "how much faster than its link a credit fabric's input passes packets on", func(c *config) *float64 { return &c.Speedup }),
		share.flag("failed-links", "of a tree's links between switches that are down from the start", func(c *config) *float64 { return &c.FailedLinks }),
	)
}

func parseThreshold(text string) (float64, error) {
	if strings.EqualFold(text, "learned") {
		return -1, nil
	}
	packets, err := strconv.ParseFloat(text, 64)
	if err != nil || packets < 0 {
		return 0, errors.New("use a number of packets from 0, inf or learned")
	}
	return packets, nil
}

func formatThreshold(packets float64) string {
	if packets < 0 {
		return "learned"
	}
	return strings.ToLower(strings.TrimPrefix(sprint(packets), "+"))
}
