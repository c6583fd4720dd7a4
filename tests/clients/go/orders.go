package main

import (
	"io"
	"os"
	"time"

	"go.uber.org/cadence/worker"
	"go.uber.org/cadence/workflow"
	"go.uber.org/zap"
)

func charge(name string) (string, error) { return "charged " + name, nil }

func ship(name string) (string, error) { return "shipped " + name, nil }

// order is the workflow of docs/regions.md.
func order(ctx workflow.Context, name string) ([]string, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Minute, StartToCloseTimeout: time.Minute,
	})
	steps := make([]string, 2)
	if err := workflow.ExecuteActivity(ctx, charge, name).Get(ctx, &steps[0]); err != nil {
		return nil, err
	}
	workflow.GetSignalChannel(ctx, "approve").Receive(ctx, nil)
	err := workflow.ExecuteActivity(ctx, ship, name).Get(ctx, &steps[1])
	return steps, err
}

// orders works for one cluster until its input is closed.
func orders(address string) {
	w := worker.New(dial(address), "shop", "default", worker.Options{Logger: zap.NewNop()})
	w.RegisterWorkflowWithOptions(order, workflow.RegisterOptions{Name: "Order"})
	w.RegisterActivity(charge)
	w.RegisterActivity(ship)
	check(w.Start())
	defer w.Stop()
	must(io.ReadAll(os.Stdin))
}
