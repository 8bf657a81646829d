package tenure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static tenure.Tenure.SLACK;
import static tenure.Tenure.now;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.channels.SocketChannel;
import java.util.Optional;
import tenure.Tenure.NoAnswer;

/**
 * One request on a socket of its own. The connection is the lease, and the JDK's HTTP clients can neither time a
 * body's reads nor close one at once. Under HTTP/1.0 a body is simply all that follows the headers.
 */
final class Exchange implements AutoCloseable {
    private final SocketChannel channel;
    private final BufferedReader lines;
    final long sent;
    final int status;

    Exchange(URI agent, String request, long limit) {
        SocketChannel opened = null;
        try {
            // A channel heeds an interruption, and knows nothing of proxy settings.
            channel = opened = SocketChannel.open();
            var socket = channel.socket();
            int port = agent.getPort() < 0 ? 80 : agent.getPort();
            socket.connect(new InetSocketAddress(agent.getHost(), port), clamp(limit));
            lines = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
            sent = now();
            socket.getOutputStream().write(request.getBytes(UTF_8));
            status = Integer.parseInt(readLine(limit).split(" ")[1]);
            while (!readLine(SLACK).isEmpty()) {
                // The body has all that the headers do.
            }
        } catch (IOException | NumberFormatException | ArrayIndexOutOfBoundsException cause) {
            close(opened);
            throw new NoAnswer("no agent answers at " + agent.getRawAuthority() + ": " + cause, cause);
        }
    }

    String readLine(long limit) throws IOException {
        channel.socket().setSoTimeout(clamp(limit));
        return Optional.ofNullable(lines.readLine()).orElseThrow(() -> new IOException("it hung up"));
    }

    Answer body() {
        try {
            return Answer.of(status == 204 ? null : status < 300 ? readLine(SLACK) : lines.readLine());
        } catch (IOException cause) {
            throw new NoAnswer("the agent's answer broke off", cause);
        }
    }

    private static int clamp(long limit) {
        return (int) Math.max(1, Math.min(limit, Integer.MAX_VALUE));
    }

    @Override
    public void close() {
        close(channel);
    }

    private static void close(SocketChannel channel) {
        try (channel) {
            // Another thread may be reading, and then a close alone reaches the agent a moment late.
            if (channel != null) {
                channel.shutdownOutput();
            }
        } catch (IOException | IllegalStateException closed) {
            // It has closed already, or never connected.
        }
    }
}
