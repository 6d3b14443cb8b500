package cc

import "errors"

func init() {
	Register(Algorithm{Name: "none", New: func(path Path, params Params) (Controller, error) {
		if len(params) > 0 {
			return nil, errors.New("the controller none has no parameters but reserve")
		}
		return none{path.MaxWindow}, nil
	}})
}

// none never slows down. It suits a lossless fabric or a private link.
type none struct{ window Bytes }

func (none) OnAck(Ack)                  {}
func (none) OnCongestion(Signal)        {}
func (n none) Limit(Time) (Bytes, Rate) { return n.window, Unpaced }
