import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** In Spring, the body of a method marked @Scheduled(cron = "0 0 22 * * *", zone = "Asia/Shanghai"). */
final class WarmCache {
    public static void main(String[] args) throws Exception {
        var tenure = System.getenv().getOrDefault("TENURE_URL", "http://localhost:4040");
        var claim = HttpRequest.newBuilder(URI.create(tenure + "/once/shop:cache:warm-up"))
                .POST(HttpRequest.BodyPublishers.ofString("cron=0+0+22+*+*+*&tz=Asia/Shanghai"))
                .build();
        var answer = HttpClient.newHttpClient().send(claim, HttpResponse.BodyHandlers.ofString());
        switch (answer.statusCode()) {
            case 200 -> System.out.println("warming the cache");
            case 409 -> System.out.println("another pod has it");
            default -> throw new IllegalStateException(answer.body());
        }
    }
}
