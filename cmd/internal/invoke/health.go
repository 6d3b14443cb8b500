package invoke

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/verbatim-rpc/verbatim/cmd/internal/dynamic"
	"github.com/verbatim-rpc/verbatim/cmd/internal/schema"
	"github.com/verbatim-rpc/verbatim/interop"
	"github.com/verbatim-rpc/verbatim/rpc"
	"github.com/verbatim-rpc/verbatim/serde"
)

// gRPC's health service speaks protobuf, and reflection does not list it. This schema gives its
// names, and has its requests read as all others are.
const healthSchema = `
namespace grpc.health.v1;
table HealthCheckRequest { service: string; }
table HealthCheckResponse {}
table HealthListRequest {}
table HealthListResponse {}
rpc_service Health {
  Check(HealthCheckRequest): HealthCheckResponse;
  List(HealthListRequest): HealthListResponse;
  Watch(HealthCheckRequest): HealthCheckResponse (streaming: "server");
}`

// Health returns the methods of the health service.
var Health = sync.OnceValue(func() *Catalog {
	s, err := schema.Loader{ReadFile: func(string) ([]byte, error) { return []byte(healthSchema), nil }}.Load("health.fbs")
	if err != nil {
		panic(err)
	}
	return NewCatalog(s)
})

// ErrNotServing is the error of a check whose answer has been printed, and is not SERVING.
var ErrNotServing = errors.New("the server is not serving")

// HealthMethod finds a method of the health service by a name that has the service's, which alone stands for Check.
func HealthMethod(name string) (_ Method, ok bool) {
	if strings.EqualFold(strings.TrimPrefix(name, "grpc.health.v1."), "health") {
		name = "Health/Check"
	}
	m, err := Health().Method(name)
	return m, err == nil && strings.Contains(strings.ToLower(name), "health")
}

// OffersHealth reports whether a server answers a check.
func OffersHealth(ctx context.Context, conn rpc.Caller) bool {
	_, err := healthpb.NewHealthClient(interop.ClientConn(conn)).Check(ctx, new(healthpb.HealthCheckRequest))
	return err == nil
}

// CallHealth is Call for a method from HealthMethod.
func CallHealth(ctx context.Context, conn rpc.Caller, m Method, args []string, opts Options) error {
	req, err := healthRequest(m, args, opts.In)
	if err != nil {
		return err
	}
	err = callHealth(ctx, healthpb.NewHealthClient(interop.ClientConn(conn)), m.Name, req, opts.Out)
	if status.Code(err) == codes.Unimplemented {
		return status.Errorf(codes.Unimplemented, "the server does not offer %s; register gRPC's health service with interop.Registrar", m.Name[1:])
	}
	return err
}

func healthRequest(m Method, args []string, stdin io.Reader) (*healthpb.HealthCheckRequest, error) {
	if len(args) == 0 {
		args = []string{"{}"}
	}
	message, err := only(m, requests(m, args, stdin))
	if err != nil {
		return nil, err
	}
	encoded, err := serde.Marshal(message)
	if err != nil {
		return nil, err
	}
	table, err := m.Request.Verify(encoded)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := new(dynamic.Printer).Print(&text, m.Request, table); err != nil {
		return nil, err
	}
	req := new(healthpb.HealthCheckRequest)
	return req, protojson.Unmarshal(text.Bytes(), req)
}

func callHealth(ctx context.Context, client healthpb.HealthClient, method string, req *healthpb.HealthCheckRequest, out io.Writer) error {
	show := func(reply proto.Message, err error) error {
		if err != nil {
			return err
		}
		text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
		if err != nil {
			return fmt.Errorf("the server replied, but the reply cannot be printed: %w", err)
		}
		return json.NewEncoder(out).Encode(json.RawMessage(text)) // which takes out the spaces
	}
	switch method {
	case healthpb.Health_List_FullMethodName:
		return show(client.List(ctx, new(healthpb.HealthListRequest)))
	case healthpb.Health_Check_FullMethodName:
		reply, err := client.Check(ctx, req)
		if err := show(reply, err); err != nil || reply.GetStatus() == healthpb.HealthCheckResponse_SERVING {
			return err
		}
		return ErrNotServing
	}
	stream, err := client.Watch(ctx, req)
	for err == nil {
		err = show(stream.Recv())
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
