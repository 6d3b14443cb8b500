package sim

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWorkloadFiles(t *testing.T) {
	for _, test := range []struct {
		text, form string
		mean       float64
	}{
		{"100 0.75\n500 0.25\n", "", 200},
		{"500 1\n100 3", "", 200},
		{"100 1\n300 1", "", 200},
		{"200 1", "", 200},
		{"100 10\n200 20\n300 30\n400 40", "", 300},
		{"\ufeffSizes of calls\r\nsize,share\r\n\r\n100,75%\r\n500,25% # rare\r\n,\r\n", "", 200},
		{"\xff\xfe2\x000\x000\x00\t\x001\x00", "", 200},
		{"\"100\";\"0,75\"\r500;0,25", "", 200},
		{"1e2, 0.75\n500.0, 0.25", "", 200},
		{"0 0\n100 0.5\n500 1", "", 175},
		{"0 0\n100 50\n500 100", "", 175},
		{"100 0.5\n500 1", "", 200},
		{"100 0.5\n500 1", "weights", 1100.0 / 3},
		{"0 0\n100 1\n200 2\n300 3", "CDF", 150},
		{"cdf,size\n0,0\n50,100\n100,500", "", 175},
		{"CDF of sizes\nFigure 3\n0 0\n100 50\n500 100", "", 175},
		{"size,share,note\n100,0.75,most calls\n500,0.25,", "", 200},
		// Homa's layout. The mean says whether only the listed sizes occur.
		{"300.0\n100 0.5\n500 1", "", 300},
		{"Sizes\n300,0;\n100;0,5\n500;1", "", 300},
		{"200\n100 0.5\n500 1.0\n", "", 200},
		// pFabric's, in packets.
		{"2 1 0\n2 1 0.5\n10 1 1\n\n", "", 4 * 1460},
		{"packets,count,cdf\n2,1,0%\n2,1,50%\n10,1,100%", "", 4 * 1460},
	} {
		w, err := readWorkload(strings.NewReader(test.text), "sizes.txt", Layout{Form: test.form})
		if err != nil {
			t.Errorf("%q: %v", test.text, err)
			continue
		}
		const draws = 20000
		var sum int64
		random := rand.New(rand.NewPCG(1, 1))
		for range draws {
			sum += w.draw(random)
		}
		if drawn := float64(sum) / draws; math.Abs(w.Mean()-test.mean) > 1e-9 || math.Abs(drawn/test.mean-1) > 0.02 {
			t.Errorf("%q has a mean of %v and draws %v, want %v", test.text, w.Mean(), drawn, test.mean)
		}
	}
}

func TestBadWorkloadFiles(t *testing.T) {
	for _, test := range []struct{ text, form, want string }{
		{"", "", "no line with a size"},
		{"100 0\n200 0", "", "no line with a size"},
		{"100 0.5\n200", "", `line 2, "200": want two columns`},
		{"6 1 0.15", "", "nearly a CDF"},
		{"6 1 0.15 2", "", "want two columns"},
		{"6 1 0.15\n9 1", "", "want three columns"},
		{"6 0.15\n9 1 1", "", "want two columns"},
		{"0 1 0\n10000 1 0.5\n900000 1 1", "", "--workload-unit 1 for bytes"},
		{"1 1 0\n30000000 1 1", "", "--workload-unit 1 for bytes"},
		{"1 0.5 0.5\n9 0.5 1", "", "--workload-unit 1460 for packets"},
		{"200\n300\n400", "", `line 2, "300": want two columns`},
		{"300,\n100,0.75\n500,0.25", "", "300 stands alone"},
		{"50\n100 0.5\n500 1", "", "50 stands alone"},
		{"4380\n2 0.5\n4 1", "", "4380 stands alone"},
		{"size,cdf\nn/a,10\n100,50\n500,100", "", "line 2"},
		{"-5\n100 1", "", "mean size"},
		{"90\n1 0.1\n2 0.2\n3 0.3\n4 0.45", "", "end at 0.45"},
		{"100 0.5\nmany 0.5", "", "line 2"},
		{"1,500 1", "", "without separators"},
		{"1.000 1", "", "without separators"},
		{"-1 1", "", "whole number"},
		{"100 NaN", "", "must be a number"},
		{"100 -1", "", "not negative"},
		{"100 1,500", "", "thousands or decimals"},
		{"0 0\n100 0.5\n200 0.7\n300 0.97", "", "--workload-form"},
		{"0 0\n1000 60\n1000000 99", "", "--workload-form"},
		{"0 0\n100 0.7\n200 0.5\n300 1", "", "--workload-form"},
		{"0 0\n100 0.7\n200 0.5\n300 1", "cdf", "line 3"},
		{"100 1", "pdf", "weights or cdf"},
	} {
		if _, err := readWorkload(strings.NewReader(test.text), "sizes.txt", Layout{Form: test.form}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q gave %v, want %q", test.text, err, test.want)
		}
	}
}

func TestUnitsOfWorkloadFiles(t *testing.T) {
	const homa, inBytes = "3\n2 0.5\n4 1", "1000 1 0\n3000 1 1"
	for _, test := range []struct {
		name, text string
		unit       int64
		mean       float64
	}{
		{"sizes.txt", homa, 0, 3},
		{"sizes.txt", homa, 1000, 3000},
		{"DCTCP_MsgSizeDist.txt", homa, 0, 3 * 1442},
		{"DCTCP_MsgSizeDist.txt", homa, 1, 3},
		{"sizes.tcl", inBytes, 1, 2000},
	} {
		if w, err := readWorkload(strings.NewReader(test.text), test.name, Layout{Unit: test.unit}); err != nil || w.Mean() != test.mean {
			t.Errorf("%+v gave %+v, %v", test, w, err)
		}
	}
	for _, unit := range []int64{-1, 1 << 40} {
		if _, err := readWorkload(strings.NewReader(homa), "sizes.txt", Layout{Unit: unit}); err == nil {
			t.Errorf("a unit of %d was accepted", unit)
		}
	}
}

func TestHomasWorkloadsHaveTheirMeans(t *testing.T) {
	dir := os.Getenv("VERBATIM_WORKLOADS")
	if dir == "" {
		t.Skip("set VERBATIM_WORKLOADS to the absolute path of a folder with HomaW1.weights.txt to HomaW5.weights.txt")
	}
	for name, mean := range map[string]float64{"W1": 189, "W2": 442, "W3": 2928, "W4": 127797, "W5": 2564690} {
		path := filepath.Join(dir, "Homa"+name+".weights.txt")
		if w, err := LoadWorkload(path, Layout{}); err != nil || math.Abs(w.Mean()-mean) > 1 {
			t.Errorf("%s: %v, %v; want a mean of %v", name, w, err, mean)
		}
	}
}

func FuzzWorkload(f *testing.F) {
	f.Add("100 0.75\n500 0.25\n")
	f.Add("size;cdf\n0;0\n100;0,5\n100;0,5\n500;1\n")
	f.Add("300\n100 0.5\n500 1\n")
	f.Add("2 1 0\n10 1 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		w, err := readWorkload(strings.NewReader(text), "sizes.txt", Layout{})
		if err != nil {
			return
		}
		if least, most := w.quantile(0), w.quantile(0.999); !(w.Mean() >= 0) || least < 1 || least > most || most > maxMessage {
			t.Errorf("a mean of %v, and sizes from %d to %d", w.Mean(), least, most)
		}
	})
}
