// Package interop joins Verbatim to gRPC, in both directions, and to package net.
//
// A grpc-go program moves to Verbatim's transports by changing what it gives its
// stubs, whether those come from protoc or from "flatc --go --grpc":
//
//	pb.RegisterGreeterServer(interop.Registrar(srv), &greeter{}) // srv is an *rpc.Server
//	client := pb.NewGreeterClient(interop.ClientConn(conn))      // conn is an *rpc.Client
//
// [NewGRPCServer] serves the same services to stock clients over HTTP/2, and [Split]
// lets it share the port. [Caller] has the clients that verbatim-gen makes call a
// stock server. [Dial] and [Listen] carry a plain stream of bytes.
package interop
