import io.fabric8.kubernetes.api.model.GenericKubernetesResource;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.dsl.base.PatchContext;
import io.fabric8.kubernetes.client.dsl.base.PatchType;
import io.fabric8.kubernetes.client.dsl.base.ResourceDefinitionContext;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderCallbacks;
import io.fabric8.kubernetes.client.extended.leaderelection.LeaderElectionConfigBuilder;
import io.fabric8.kubernetes.client.extended.leaderelection.resourcelock.LeaseLock;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;
import java.time.Duration;

/** An ordinary operator on fabric8: it counts the words of each Note. It elects a leader with a Lease, and knows nothing of any mesh. */
public class NoteOperator implements ResourceEventHandler<GenericKubernetesResource> {
  static final String POD = System.getenv("HOSTNAME");
  static final ResourceDefinitionContext NOTES = new ResourceDefinitionContext.Builder()
      .withGroup("java.example.com").withVersion("v1").withKind("Note").withPlural("notes").withNamespaced(true).build();

  final KubernetesClient client = new KubernetesClientBuilder().build();

  public static void main(String[] args) {
    new NoteOperator().elect();
  }

  void elect() {
    client.leaderElector().withConfig(new LeaderElectionConfigBuilder()
        .withName("java-operator")
        .withLock(new LeaseLock(client.getNamespace(), "java-operator", POD))
        .withLeaseDuration(Duration.ofSeconds(15)).withRenewDeadline(Duration.ofSeconds(10)).withRetryPeriod(Duration.ofSeconds(2))
        .withLeaderCallbacks(new LeaderCallbacks(this::lead, () -> System.exit(1), leader -> System.out.println("the leader is " + leader)))
        .build()).build().run();
  }

  void lead() {
    var informer = client.genericKubernetesResources(NOTES).inAnyNamespace().runnableInformer(2000);
    informer.addEventHandler(this).start();
  }

  @Override
  public void onAdd(GenericKubernetesResource note) {
    long generation = note.getMetadata().getGeneration();
    Number observed = note.get("status", "observedGeneration");
    if (observed != null && observed.longValue() == generation) {
      return;
    }
    String text = note.get("spec", "text");
    String patch = "{\"status\":{\"words\":%d,\"observedGeneration\":%d,\"reconciledBy\":\"%s\"}}".formatted(text.trim().split("\\s+").length, generation, POD);
    try {
      client.genericKubernetesResources(NOTES).resource(note).subresource("status").patch(PatchContext.of(PatchType.JSON_MERGE), patch);
    } catch (KubernetesClientException e) {
      System.out.println("trying again at the next resync: " + e.getMessage());
    }
  }

  @Override
  public void onUpdate(GenericKubernetesResource old, GenericKubernetesResource note) {
    onAdd(note);
  }

  @Override
  public void onDelete(GenericKubernetesResource note, boolean finalStateUnknown) {}
}
