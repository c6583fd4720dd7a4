import com.google.gson.Gson;
import com.uber.cadence.CountWorkflowExecutionsRequest;
import com.uber.cadence.QueryConsistencyLevel;
import com.uber.cadence.activity.ActivityMethod;
import com.uber.cadence.activity.ActivityOptions;
import com.uber.cadence.client.QueryOptions;
import com.uber.cadence.client.WorkflowClient;
import com.uber.cadence.client.WorkflowClientOptions;
import com.uber.cadence.client.WorkflowOptions;
import com.uber.cadence.client.WorkflowStub;
import com.uber.cadence.serviceclient.ClientOptions;
import com.uber.cadence.serviceclient.IWorkflowService;
import com.uber.cadence.testing.WorkflowReplayer;
import com.uber.cadence.worker.Worker;
import com.uber.cadence.worker.WorkerFactory;
import com.uber.cadence.workflow.ChildWorkflowOptions;
import com.uber.cadence.workflow.QueryMethod;
import com.uber.cadence.workflow.SignalMethod;
import com.uber.cadence.workflow.Workflow;
import com.uber.cadence.workflow.WorkflowMethod;
import java.io.File;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * A tour of the server with Cadence's Java client. It prints what it saw as one line of JSON, and
 * then keeps its worker running until its input is closed. With `replay WORKFLOW FILE` it replays
 * an exported history instead, against the workflow of that name. With `tchannel ADDRESS` it takes
 * the tour over TChannel, which only the 3.x clients have.
 */
public class Tour {
  public interface Steps {
    @ActivityMethod(name = "shout", scheduleToCloseTimeoutSeconds = 60)
    String shout(String text);
  }

  public interface Child {
    @WorkflowMethod
    String run(String text);
  }

  public interface Flow {
    @WorkflowMethod(name = "tour")
    Map<String, Object> run(String name);

    @SignalMethod(name = "approve")
    void approve(String who);

    @SignalMethod(name = "finish")
    void finish();

    @QueryMethod(name = "approver")
    String approver();
  }

  public static class StepsImpl implements Steps {
    public String shout(String text) {
      return text.toUpperCase();
    }
  }

  public static class ChildImpl implements Child {
    public String run(String text) {
      return text + "!";
    }
  }

  public static class FlowImpl implements Flow {
    private String approver = "";
    private boolean finished;

    public Map<String, Object> run(String name) {
      ActivityOptions python =
          new ActivityOptions.Builder()
              .setTaskList("python")
              .setScheduleToCloseTimeout(Duration.ofMinutes(1))
              .build();
      Map<String, Object> seen = new HashMap<>();
      seen.put("version", Workflow.getVersion("change", Workflow.DEFAULT_VERSION, 2));
      seen.put("activity", Workflow.newActivityStub(Steps.class).shout(name));
      seen.put("child", Workflow.newChildWorkflowStub(Child.class).run(name));
      seen.put("python", Workflow.newUntypedActivityStub(python).execute("reverse", String.class, "grace"));
      ChildWorkflowOptions there = new ChildWorkflowOptions.Builder().setTaskList("python").build();
      seen.put("python child", Workflow.newUntypedChildWorkflowStub("greet", there).execute(String.class, name, 2));
      Workflow.await(() -> finished);
      return seen;
    }

    public void approve(String who) {
      approver = who;
    }

    public void finish() {
      finished = true;
    }

    public String approver() {
      return approver;
    }
  }

  public interface Receipt {
    @WorkflowMethod(name = "receipt")
    String run(String text);

    @SignalMethod(name = "sign")
    void sign(String who);
  }

  public static class ReceiptImpl implements Receipt {
    private String signer;

    public String run(String text) {
      Workflow.getVersion("receipt", Workflow.DEFAULT_VERSION, 1);
      text = Workflow.newActivityStub(Steps.class).shout(text);
      Workflow.sleep(Duration.ofSeconds(1));
      ChildWorkflowOptions named = new ChildWorkflowOptions.Builder().setWorkflowId("receipt-child").build();
      text = Workflow.newChildWorkflowStub(Child.class, named).run(text);
      Workflow.await(() -> signer != null);
      return text + signer;
    }

    public void sign(String who) {
      signer = who;
    }
  }

  public static class ChangedImpl implements Receipt {
    public String run(String text) {
      Workflow.sleep(Duration.ofSeconds(1));
      return text;
    }

    public void sign(String who) {}
  }

  static int replay(String name, String file) {
    try {
      Class<?> code = name.equals("receipt") ? ReceiptImpl.class : ChangedImpl.class;
      WorkflowReplayer.replayWorkflowExecution(new File(file), code);
      return 0;
    } catch (Exception error) {
      error.printStackTrace();
      return 1;
    }
  }

  static String ask(WorkflowStub stub, QueryConsistencyLevel level) {
    QueryOptions options = new QueryOptions.Builder().setQueryConsistencyLevel(level).build();
    return stub.queryWithOptions("approver", options, String.class, String.class);
  }

  @SuppressWarnings("unchecked")
  public static void main(String[] args) throws Exception {
    if (args[0].equals("replay")) {
      System.exit(replay(args[1], args[2]));
    }
    String[] address = args[args.length - 1].split(":");
    ClientOptions where =
        ClientOptions.newBuilder().setHost(address[0]).setPort(Integer.parseInt(address[1])).build();
    String transport = args[0].equals("tchannel") ? "TChannel" : "Grpc";
    IWorkflowService service =
        (IWorkflowService)
            Class.forName("com.uber.cadence.serviceclient.WorkflowService" + transport)
                .getConstructor(ClientOptions.class)
                .newInstance(where);
    WorkflowClient client =
        WorkflowClient.newInstance(service, WorkflowClientOptions.newBuilder().setDomain("default").build());
    WorkerFactory factory = WorkerFactory.newInstance(client);
    Worker worker = factory.newWorker("java");
    worker.registerWorkflowImplementationTypes(FlowImpl.class, ReceiptImpl.class, ChildImpl.class);
    worker.registerActivitiesImplementations(new StepsImpl());
    factory.start();

    WorkflowStub stub =
        client.newUntypedWorkflowStub(
            "tour",
            new WorkflowOptions.Builder()
                .setWorkflowId("tour")
                .setTaskList("java")
                .setExecutionStartToCloseTimeout(Duration.ofMinutes(1))
                .build());
    stub.start("ada");
    String before = ask(stub, QueryConsistencyLevel.EVENTUAL);
    stub.signal("approve", "grace");
    String after = ask(stub, QueryConsistencyLevel.STRONG);
    stub.signal("finish");
    Map<String, Object> seen = new HashMap<>(stub.getResult(Map.class));
    seen.put("queries", List.of(before, after, ask(stub, QueryConsistencyLevel.EVENTUAL)));
    CountWorkflowExecutionsRequest count =
        new CountWorkflowExecutionsRequest().setDomain("default").setQuery("WorkflowType = 'tour'");
    seen.put("found", service.CountWorkflowExecutions(count).getCount());
    System.out.println(new Gson().toJson(seen));
    System.in.readAllBytes();
    System.exit(0);
  }
}
