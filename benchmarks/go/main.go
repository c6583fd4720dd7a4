// Runs `one` and `chain` with Cadence's Go client against the server at an address, and prints a
// line of JSON for each. The client and its worker share this process. It then times the reading of
// a long history.
package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apiv1 "github.com/uber/cadence-idl/go/proto/api/v1"
	"go.uber.org/cadence/.gen/go/cadence/workflowserviceclient"
	"go.uber.org/cadence/.gen/go/shared"
	"go.uber.org/cadence/client"
	"go.uber.org/cadence/compatibility"
	"go.uber.org/cadence/worker"
	"go.uber.org/cadence/workflow"
	"go.uber.org/yarpc"
	"go.uber.org/yarpc/api/transport"
	"go.uber.org/yarpc/transport/grpc"
	"go.uber.org/yarpc/transport/tchannel"
	"go.uber.org/zap"
)

const taskList, clients = "go-load", 64

func echo(value int) (int, error) { return value, nil }

func chain(ctx workflow.Context, steps int) (sum int, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Minute, StartToCloseTimeout: time.Minute,
	})
	for step := 1; step <= steps && err == nil; step++ {
		var value int
		err = workflow.ExecuteActivity(ctx, echo, step).Get(ctx, &value)
		sum += value
	}
	return sum, err
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func runOne(c client.Client, steps int) string {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	options := client.StartWorkflowOptions{TaskList: taskList, ExecutionStartToCloseTimeout: 2 * time.Minute}
	run, err := c.ExecuteWorkflow(ctx, options, chain, steps)
	check(err)
	var sum int
	check(run.Get(ctx, &sum))
	if sum != steps*(steps+1)/2 {
		panic(fmt.Sprintf("chain(%d) returned %d", steps, sum))
	}
	return run.GetID()
}

// closedLoop starts workflows for a time, lets the last ones finish, and returns how many ran a second.
func closedLoop(c client.Client, steps int, length time.Duration) float64 {
	var done atomic.Int64
	var group sync.WaitGroup
	began := time.Now()
	for i := 0; i < clients; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			for time.Since(began) < length {
				runOne(c, steps)
				done.Add(1)
			}
		}()
	}
	group.Wait()
	return float64(done.Load()) / time.Since(began).Seconds()
}

// readPage returns the median time, in milliseconds, to read the first 1,000 events of a history.
func readPage(service workflowserviceclient.Interface, domain, id string) float64 {
	size := int32(1000)
	request := &shared.GetWorkflowExecutionHistoryRequest{
		Domain: &domain, Execution: &shared.WorkflowExecution{WorkflowId: &id}, MaximumPageSize: &size,
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	times := make([]time.Duration, 51)
	for i := range times {
		began := time.Now()
		page, err := service.GetWorkflowExecutionHistory(ctx, request)
		times[i] = time.Since(began)
		check(err)
		if len(page.History.Events) != int(size) {
			panic(fmt.Sprintf("a page has %d events", len(page.History.Events)))
		}
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

func start(outbound transport.UnaryOutbound) transport.ClientConfig {
	dispatcher := yarpc.NewDispatcher(yarpc.Config{
		Name: "load", Outbounds: yarpc.Outbounds{"cadence-frontend": {Unary: outbound}},
	})
	check(dispatcher.Start())
	return dispatcher.ClientConfig("cadence-frontend")
}

func dial(kind, address string) workflowserviceclient.Interface {
	switch kind {
	case "tchannel":
		channel, err := tchannel.NewChannelTransport(tchannel.ServiceName("load"), tchannel.ListenAddr("127.0.0.1:0"))
		check(err)
		return workflowserviceclient.New(start(channel.NewSingleOutbound(address)))
	case "grpc":
		config := start(grpc.NewTransport().NewSingleOutbound(address))
		return compatibility.NewThrift2ProtoAdapter(compatibility.AdapterClients{
			Domain:     apiv1.NewDomainAPIYARPCClient(config),
			Workflow:   apiv1.NewWorkflowAPIYARPCClient(config),
			Worker:     apiv1.NewWorkerAPIYARPCClient(config),
			Visibility: apiv1.NewVisibilityAPIYARPCClient(config),
		})
	}
	panic("-transport is grpc or tchannel, not " + kind)
}

func main() {
	kind := flag.String("transport", "grpc", "grpc or tchannel")
	address := flag.String("address", "127.0.0.1:7833", "the server's port for that transport")
	domain := flag.String("domain", "default", "a domain that exists")
	seconds := flag.Float64("seconds", 10, "length of a closed loop")
	pollers := flag.Int("pollers", 16, "of each kind of task, in each worker")
	workers := flag.Int("workers", 4, "the client holds each to 1,000 polls a second")
	flag.Parse()

	service := dial(*kind, *address)
	for range *workers {
		w := worker.New(service, *domain, taskList, worker.Options{
			Logger:                           zap.NewNop(),
			MaxConcurrentDecisionTaskPollers: *pollers,
			MaxConcurrentActivityTaskPollers: *pollers,
		})
		w.RegisterWorkflow(chain)
		w.RegisterActivity(echo)
		check(w.Start())
	}

	c := client.NewClient(service, *domain, nil)
	closedLoop(c, 1, 2*time.Second)
	for _, workload := range []struct {
		name  string
		steps int
	}{{"one", 1}, {"chain", 10}} {
		rate := closedLoop(c, workload.steps, time.Duration(*seconds*float64(time.Second)))
		const line = `{"transport": %q, "workload": %q, "workflows_per_s": %.1f, "steps_per_s": %.1f}` + "\n"
		fmt.Printf(line, *kind, workload.name, rate, rate*float64(workload.steps))
	}
	took := readPage(service, *domain, runOne(c, 200))
	fmt.Printf(`{"transport": %q, "workload": "page", "ms": %.1f}`+"\n", *kind, took)
}
