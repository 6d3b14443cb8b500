package main

import (
	"io"
	"os"
	"time"

	"github.com/cheggaaa/pb/v3"
	"github.com/mattn/go-isatty"
)

// A simProgress is a bar on a terminal, and elsewhere a line every few seconds.
type simProgress struct {
	out    io.Writer
	showAt time.Time
	bar    *pb.ProgressBar
}

func (p *simProgress) set(share float64) {
	const steps = 1000
	if p.bar == nil {
		if time.Now().Before(p.showAt) {
			return
		}
		p.bar = pb.New(steps).SetWriter(p.out).SetMaxWidth(80).SetTemplateString(`simulating {{bar .}} {{percent . "%.0f%%"}}`)
		if !isTerminal(p.out) {
			p.bar.SetRefreshRate(simQuietFor).SetTemplateString("simulating: {{percent . \"%.0f%%\"}}\n")
		}
		p.bar.SetCurrent(int64(share*steps)).Set(pb.CleanOnFinish, true).Start()
	}
	p.bar.SetCurrent(max(p.bar.Current(), int64(share*steps)))
}

func (p *simProgress) finish() {
	if p.bar != nil {
		p.bar.Finish()
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
