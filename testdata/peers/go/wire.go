package main

import (
	"crypto/sha256"
	"io"

	"github.com/libp2p/go-msgio"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	authProtocol      = "/mesh/auth/1.0.0"
	mcpProtocol       = "/mesh/mcp/1.0.0"
	httpProtocol      = "/libp2p-http"
	directoryProtocol = "/mesh/directory/1.0.0"
	goAwayProtocol    = "/mesh/goaway/1.0.0"
	eventsTopic       = "/mesh/events/v1"
)

// A protobuf message by field number, so that this peer shares no schema with the SDK under test.
type message struct {
	contents map[protowire.Number][][]byte
	numbers  map[protowire.Number]uint64
}

// encode takes pairs of a field number and an integer, a string or bytes.
func encode(pairs ...any) (out []byte) {
	for i := 0; i < len(pairs); i += 2 {
		field := protowire.Number(pairs[i].(int))
		switch value := pairs[i+1].(type) {
		case int:
			out = protowire.AppendVarint(protowire.AppendTag(out, field, protowire.VarintType), uint64(value))
		case string:
			out = protowire.AppendString(protowire.AppendTag(out, field, protowire.BytesType), value)
		default:
			out = protowire.AppendBytes(protowire.AppendTag(out, field, protowire.BytesType), value.([]byte))
		}
	}
	return out
}

func decode(data []byte) message {
	m := message{map[protowire.Number][][]byte{}, map[protowire.Number]uint64{}}
	for len(data) > 0 {
		field, kind, length := protowire.ConsumeField(data)
		check(protowire.ParseError(length))
		value := data[protowire.SizeTag(field):length]
		if kind == protowire.BytesType {
			contents, _ := protowire.ConsumeBytes(value)
			m.contents[field] = append(m.contents[field], contents)
		} else {
			m.numbers[field], _ = protowire.ConsumeVarint(value)
		}
		data = data[length:]
	}
	return m
}

func (m message) bytes(field protowire.Number) []byte {
	if values := m.contents[field]; len(values) > 0 {
		return values[0]
	}
	return nil
}

func writeFrame(stream io.Writer, data []byte) error {
	return msgio.NewVarintWriter(stream).WriteMsg(data)
}

func readFrame(stream io.Reader) (message, error) {
	data, err := msgio.NewVarintReaderSize(stream, 64<<10).ReadMsg()
	return decode(data), err
}

func directoryKey(name string) []byte {
	digest := sha256.Sum256([]byte(name))
	return append([]byte{0x12, 0x20}, digest[:]...)
}
