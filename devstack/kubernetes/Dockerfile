# Stand-ins for the public images. Each takes what the manifests give the real one.
FROM scratch AS python
ADD debian.tar /
COPY authorities.pem /etc/authorities.pem
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_CERT=/etc/authorities.pem SSL_CERT_FILE=/etc/authorities.pem

FROM scratch AS pause
COPY catatonit /
ENTRYPOINT ["/catatonit", "-P"]

FROM python AS nats
COPY nats-server /usr/local/bin/
ENTRYPOINT ["nats-server"]

FROM python AS mongo
RUN pip install --no-cache-dir pymongo
COPY mongodb /opt/mongodb
COPY start_mongo.py /
ENTRYPOINT ["python", "/start_mongo.py"]
