// A tour of the server with Cadence's Go client. It prints what it saw as one line of JSON, and
// then keeps its worker running until its input is closed. With `replay WORKFLOW FILE` it replays
// an exported history instead, against the workflow of that name. With `orders ADDRESS` it is
// the worker of orders.go, and with `moving ADDRESS DOMAIN` that of moving.go. With
// `tchannel ADDRESS` it takes the tour over TChannel. With `secure` it is the program of secure.go.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	apiv1 "github.com/uber/cadence-idl/go/proto/api/v1"
	"go.uber.org/cadence/.gen/go/cadence/workflowserviceclient"
	"go.uber.org/cadence/.gen/go/shared"
	"go.uber.org/cadence/activity"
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

const domain, taskList = "default", "go"

func shout(text string) (string, error) { return strings.ToUpper(text), nil }

func where(ctx context.Context) (string, error) { return activity.GetInfo(ctx).TaskList, nil }

func child(_ workflow.Context, text string) (string, error) { return text + "!", nil }

func tour(ctx workflow.Context, name string) (map[string]any, error) {
	seen, approver := map[string]any{}, ""
	if err := workflow.SetQueryHandler(ctx, "approver", func() (string, error) { return approver, nil }); err != nil {
		return nil, err
	}
	workflow.Go(ctx, func(ctx workflow.Context) { workflow.GetSignalChannel(ctx, "approve").Receive(ctx, &approver) })
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Minute, StartToCloseTimeout: time.Minute,
	})
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{ExecutionStartToCloseTimeout: time.Minute})
	seen["version"] = workflow.GetVersion(ctx, "change", workflow.DefaultVersion, 2)
	session, err := workflow.CreateSession(ctx, &workflow.SessionOptions{
		CreationTimeout: time.Minute, ExecutionTimeout: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	python := workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		TaskList: "python", ExecutionStartToCloseTimeout: time.Minute,
	})
	borrowed, err := workflow.CreateSession(workflow.WithTaskList(ctx, "python"), &workflow.SessionOptions{
		CreationTimeout: time.Minute, ExecutionTimeout: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	steps := []struct {
		name   string
		future workflow.Future
	}{
		{"activity", workflow.ExecuteActivity(ctx, "shout", name)},
		{"child", workflow.ExecuteChildWorkflow(ctx, child, name)},
		{"python", workflow.ExecuteActivity(workflow.WithTaskList(ctx, "python"), "reverse", "grace")},
		{"python child", workflow.ExecuteChildWorkflow(python, "greet", name, 2)},
		{"python session", workflow.ExecuteActivity(borrowed, "reverse", "abc")},
		{"session", workflow.ExecuteActivity(session, where)},
	}
	for _, step := range steps {
		var result string
		if err := step.future.Get(ctx, &result); err != nil {
			return nil, err
		}
		seen[step.name] = result
	}
	workflow.CompleteSession(session)
	workflow.CompleteSession(borrowed)
	workflow.GetSignalChannel(ctx, "finish").Receive(ctx, nil)
	return seen, nil
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// receipt has the steps that a replayer checks: an activity, a timer, a child and a signal.
func receipt(ctx workflow.Context, text string) (string, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Minute, StartToCloseTimeout: time.Minute,
	})
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID: "receipt-child", ExecutionStartToCloseTimeout: time.Minute,
	})
	workflow.GetVersion(ctx, "receipt", workflow.DefaultVersion, 1)
	if err := workflow.ExecuteActivity(ctx, "shout", text).Get(ctx, &text); err != nil {
		return "", err
	}
	if err := workflow.Sleep(ctx, time.Second); err != nil {
		return "", err
	}
	if err := workflow.ExecuteChildWorkflow(ctx, child, text).Get(ctx, &text); err != nil {
		return "", err
	}
	var signer string
	workflow.GetSignalChannel(ctx, "sign").Receive(ctx, &signer)
	return text + signer, nil
}

func changed(ctx workflow.Context, text string) (string, error) {
	return text, workflow.Sleep(ctx, time.Second)
}

func replay(name, file string) error {
	code := map[string]any{"receipt": receipt, "changed": changed}[name]
	replayer := worker.NewWorkflowReplayer()
	replayer.RegisterWorkflowWithOptions(code, workflow.RegisterOptions{Name: "receipt"})
	replayer.RegisterWorkflow(child)
	return replayer.ReplayWorkflowHistoryFromJSONFile(zap.NewNop(), file)
}

func start(outbound transport.UnaryOutbound) transport.ClientConfig {
	dispatcher := yarpc.NewDispatcher(yarpc.Config{
		Name: "tour", Outbounds: yarpc.Outbounds{"cadence-frontend": {Unary: outbound}},
	})
	check(dispatcher.Start())
	return dispatcher.ClientConfig("cadence-frontend")
}

func dialTChannel(address string) workflowserviceclient.Interface {
	channel := must(tchannel.NewChannelTransport(tchannel.ServiceName("tour"), tchannel.ListenAddr("127.0.0.1:0")))
	return workflowserviceclient.New(start(channel.NewSingleOutbound(address)))
}

func dial(address string) workflowserviceclient.Interface {
	return overGRPC(grpc.NewTransport().NewSingleOutbound(address))
}

func overGRPC(outbound transport.UnaryOutbound) workflowserviceclient.Interface {
	config := start(outbound)
	return compatibility.NewThrift2ProtoAdapter(compatibility.AdapterClients{
		Domain:     apiv1.NewDomainAPIYARPCClient(config),
		Workflow:   apiv1.NewWorkflowAPIYARPCClient(config),
		Worker:     apiv1.NewWorkerAPIYARPCClient(config),
		Visibility: apiv1.NewVisibilityAPIYARPCClient(config),
	})
}

func main() {
	var service workflowserviceclient.Interface
	switch os.Args[1] {
	case "replay":
		check(replay(os.Args[2], os.Args[3]))
		return
	case "orders":
		orders(os.Args[2])
		return
	case "secure":
		secure(os.Args[2], os.Args[3], os.Args[4])
		return
	case "moving":
		moving(os.Args[2], os.Args[3])
		return
	case "tchannel":
		service = dialTChannel(os.Args[2])
	default:
		service = dial(os.Args[1])
	}
	w := worker.New(service, domain, taskList, worker.Options{EnableSessionWorker: true, Logger: zap.NewNop()})
	w.RegisterWorkflowWithOptions(tour, workflow.RegisterOptions{Name: "tour"})
	w.RegisterWorkflowWithOptions(receipt, workflow.RegisterOptions{Name: "receipt"})
	w.RegisterWorkflow(child)
	w.RegisterActivity(where)
	w.RegisterActivityWithOptions(shout, activity.RegisterOptions{Name: "shout"})
	check(w.Start())
	defer w.Stop()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c := client.NewClient(service, domain, nil)
	options := client.StartWorkflowOptions{ID: "tour", TaskList: taskList, ExecutionStartToCloseTimeout: time.Minute}
	run := must(c.ExecuteWorkflow(ctx, options, tour, "ada"))
	ask := func(level shared.QueryConsistencyLevel) (answer string) {
		request := &client.QueryWorkflowWithOptionsRequest{
			WorkflowID: "tour", QueryType: "approver", QueryConsistencyLevel: level.Ptr(),
		}
		check(must(c.QueryWorkflowWithOptions(ctx, request)).QueryResult.Get(&answer))
		return answer
	}

	before := ask(shared.QueryConsistencyLevelEventual)
	check(c.SignalWorkflow(ctx, "tour", "", "approve", "grace"))
	after := ask(shared.QueryConsistencyLevelStrong)
	check(c.SignalWorkflow(ctx, "tour", "", "finish", nil))
	var seen map[string]any
	check(run.Get(ctx, &seen))
	seen["queries"] = []string{before, after, ask(shared.QueryConsistencyLevelEventual)}
	query := "CadenceChangeVersion = 'change-2'"
	seen["found"] = must(c.CountWorkflow(ctx, &shared.CountWorkflowExecutionsRequest{Query: &query})).GetCount()
	fmt.Println(string(must(json.Marshal(seen))))
	must(io.ReadAll(os.Stdin))
}
