package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
)

type unready struct{}

func (unready) Health() []health.Problem { return nil }
func (unready) Ready() bool              { return false }
func (unready) Live() bool               { return true }

func exporterAt(t *testing.T, addr string) *exporter {
	e, cmd := &exporter{}, &cobra.Command{}
	e.addFlag(cmd)
	check.OK(t, cmd.Flags().Set("metrics-addr", addr))
	return e
}

func TestExporterServesUntilTheWorkerHasStopped(t *testing.T) {
	core, logged := observer.New(zap.InfoLevel)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	var addr string
	get := func(path string) string {
		reply, err := client.Get("http://" + addr + path)
		if err != nil {
			return "unreachable"
		}
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		check.OK(t, err)
		return fmt.Sprint(reply.StatusCode, " ", string(body))
	}
	e, result := exporterAt(t, "127.0.0.1:0"), errors.New("the worker's")
	check.Is(t, e.during(unready{}, zap.New(core), func() error {
		addr = fmt.Sprint(logged.All()[0].ContextMap()["at"])
		e.recorder().Add(metrics.DataLost, metrics.Labels{Group: "g"}, 1)
		check.Contains(t, get("/metrics"), `shardlease_data_lost_total{group="g"} 1`, "go_goroutines")
		check.Equal(t, "statuses", get("/livez")[:4]+get("/readyz")[:4]+get("/healthz")[:4]+get("/livze")[:4], "200 503 200 404 ")

		for bad, want := range map[string]string{addr: "in use", "9090": "use HOST:PORT", "127.0.0.1:99999": "use HOST:PORT"} {
			err := exporterAt(t, bad).during(unready{}, zap.NewNop(), func() error { return errors.New("the worker was started") })
			check.Contains(t, err.Error(), "--metrics-addr", want)
		}
		return result
	}), result)
	check.Equal(t, "afterwards", get("/livez"), "unreachable")
}
