import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.InvalidConfigurationException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses topic settings as managed clusters do. The topic's prefix selects the rule. */
public class TopicPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        String topic = request.topic();
        Map<String, String> configs = request.configs();
        if (topic.startsWith("no-segment-size.") && configs.containsKey("segment.bytes")) {
            throw new PolicyViolationException("segment.bytes is below the minimum");
        }
        if (topic.startsWith("only-cleanup.") && !Set.of("cleanup.policy").containsAll(configs.keySet())) {
            throw new InvalidConfigurationException("Only cleanup.policy is editable");
        }
        if (topic.startsWith("no-compaction.") && "compact".equals(configs.get("cleanup.policy"))) {
            throw new PolicyViolationException("Compaction is not allowed");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
