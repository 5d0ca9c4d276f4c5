// A router and a member on go-libp2p, for testing only. Both enroll with a development control
// plane, print one line of JSON, then answer each line of JSON on stdin with one on stdout.
package main

import (
	"bufio"
	"encoding/json"
	"log"
	"os"
)

type reply = map[string]any

// The members of every command.
type command struct {
	Cmd, Addr, Service, Tool, Path, Method, Body, Name string
	Args                                               map[string]any
	Headers                                            map[string]string
	Chunked                                            bool
	Count                                              int
}

func main() {
	switch os.Args[1] {
	case "router":
		runRouter()
	case "member":
		runMember()
	case "mint":
		emit(mint(os.Args[2], os.Args[3]))
	default:
		log.Fatal("usage: peer router | member | mint PEER TASK")
	}
}

func serveCommands(ready reply, answer func(command) (reply, error)) {
	emit(ready)
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		var asked command
		check(json.Unmarshal(lines.Bytes(), &asked))
		result, err := answer(asked)
		if err != nil {
			result = reply{"error": err.Error()}
		}
		result["ok"] = err == nil
		emit(result)
	}
}

func emit(line reply) {
	check(json.NewEncoder(os.Stdout).Encode(line))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
