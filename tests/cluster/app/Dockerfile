ARG BASE_IMAGE=docker.io/library/busybox:1.37
FROM ${BASE_IMAGE}
COPY app.sh /app.sh
COPY app.sh /www/cgi-bin/app
COPY app.sh /www/index.html
USER 65532
CMD ["/app.sh"]
