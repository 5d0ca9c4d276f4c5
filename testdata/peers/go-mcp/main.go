// One small server on a version of the MCP Go SDK, with its default settings. Each version has a
// module file. Usage: stdio | streamable-http PORT
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func main() {
	server := mcp.NewServer(&mcp.Implementation{Name: "sums", Version: "1"}, nil)
	addTool(server, "add", func(in map[string]float64) any { return in["a"] + in["b"] })
	addTool(server, "pid", func(map[string]float64) any { return os.Getpid() })
	if os.Args[1] == "stdio" {
		log.Println(server.Run(context.Background(), &mcp.StdioTransport{}))
		return
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[2], handler))
}

func addTool(server *mcp.Server, name string, answer func(map[string]float64) any) {
	mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in map[string]float64) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(answer(in))}}}, nil, nil
	})
}
